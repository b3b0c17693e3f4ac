{{- /* A template and not in crds/, so that an upgrade upgrades it. Deleting it would delete every job. */ -}}
{{- if and .Values.crd.install (not .Values.singleNamespace) }}
{{- $crd := .Files.Get "files/crd.yaml" | fromYaml }}
{{- $keep := dict "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- $_ := merge $crd.metadata $keep }}
{{ toYaml $crd }}
{{- end }}
