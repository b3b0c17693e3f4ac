# Three workers each average a batch of readings. Worker 1's batch has a bad one, so it fails, is tried
# once more, and fails the job. Both tracebacks are in logs/worker-1.log.0.
apiVersion: jobscribe.dev/v1alpha1
kind: DistributedJob
metadata:
  name: failing-worker
spec:
  backoffLimit: 1
  workers:
    - replicas: 3
      template:
        spec:
          containers:
            - name: worker
              image: python:3.13-slim
              command:
                - python3
                - -c
                - |
                  import os, statistics

                  batches = ["20.1 20.4 19.8", "21.0 n/a 20.6", "18.9 19.2 19.5"]
                  batch = batches[int(os.environ["JOBSCRIBE_WORKER_ID"])]
                  print(f"Attempt {os.environ['JOBSCRIBE_ATTEMPT']} reads {batch}")
                  print(f"Mean: {statistics.fmean(map(float, batch.split())):.2f}")
              # This and the pod's securityContext are what the `restricted` Pod Security level asks for.
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
