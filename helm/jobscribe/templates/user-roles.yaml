{{- if .Values.userRoles.create }}
{{- range $role := list "edit" "view" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ include "jobscribe.roleKind" $ }}
metadata:
  name: {{ include "jobscribe.name" $ }}-{{ $role }}
  {{- if $.Values.singleNamespace }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "jobscribe.labels" $ | nindent 4 }}
    {{- if not $.Values.singleNamespace }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    {{- end }}
rules:
  - apiGroups: [jobscribe.dev]
    resources: [distributedjobs, distributedjobs/status]
    verbs: [get, list, watch]
  {{- if eq $role "edit" }}
  - apiGroups: [jobscribe.dev]
    resources: [distributedjobs]
    verbs: [create, update, patch, delete, deletecollection]
  {{- end }}
{{- end }}
{{- end }}
