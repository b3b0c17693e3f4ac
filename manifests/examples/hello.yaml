# The smallest job: two workers say hello.
apiVersion: jobscribe.dev/v1alpha1
kind: DistributedJob
metadata:
  name: hello
spec:
  workers:
    - replicas: 2
      template:
        spec:
          containers:
            - name: worker
              image: python:3.13-slim
              command:
                - python3
                - -c
                - |
                  import os
                  print("Hello from worker", os.environ["JOBSCRIBE_WORKER_ID"])
              # This and the pod's securityContext are what the `restricted` Pod Security level asks for.
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
