# Worker 2 fails on its shard. Start it again alone, even after `kubectl delete djob rerun`:
#   jobscribe rerun rerun -w 2
#   jobscribe rerun rerun -w 2 --shell
apiVersion: jobscribe.dev/v1alpha1
kind: DistributedJob
metadata:
  name: rerun
spec:
  backoffLimit: 1
  workers:
    - replicas: 2
      workersPerPod: 2
      template:
        spec:
          containers:
            - name: worker
              image: python:3.13-slim
              command:
                - python3
                - -c
                - |
                  import os, sys
                  print("Attempt", os.environ["JOBSCRIBE_ATTEMPT"], "on", os.environ["SHARD"])
                  if sys.argv[1] == "2":
                      sys.exit("The shard is empty")
                  print("The mean is 12.0")
              args: [$(JOBSCRIBE_WORKER_ID)]
              env:
                - {name: SHARD, value: shard-$(JOBSCRIBE_WORKER_ID).csv}
              # This and the pod's securityContext are what the `restricted` Pod Security level asks for.
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
