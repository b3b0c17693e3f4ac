# Two groups of workers. The first has one pod; the second has two, with two workers in each.
# Worker 3 fails once, and runs again while the other worker in its pod is left alone.
apiVersion: jobscribe.dev/v1alpha1
kind: DistributedJob
metadata:
  name: worker-groups
spec:
  workers:
    - name: readers
      replicas: 1
      template:
        spec:
          containers:
            - name: reader
              image: python:3.13-slim
              command: [echo, "Reader: worker $(JOBSCRIBE_WORKER_ID) of $(JOBSCRIBE_WORKER_COUNT)"]
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
    - name: solvers
      replicas: 2
      workersPerPod: 2
      template:
        spec:
          containers:
            - name: solver
              image: python:3.13-slim
              command:
                - sh
                - -c
                - |
                  echo "Solver: worker $JOBSCRIBE_WORKER_ID, place $JOBSCRIBE_LOCAL_ID, attempt $JOBSCRIBE_ATTEMPT"
                  if [ "$JOBSCRIBE_WORKER_ID $JOBSCRIBE_ATTEMPT" = "3 0" ]; then exit 5; fi
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
