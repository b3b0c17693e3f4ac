# A program that writes log files of its own, and an init container. Afterwards:
#
#   jobscribe logs own-files --files
#   jobscribe logs own-files -w 0 --file app.log
#   jobscribe logs own-files -w 0 --file @init/prepare.log
apiVersion: jobscribe.dev/v1alpha1
kind: DistributedJob
metadata:
  name: own-files
spec:
  logging:
    # For a program that cannot be told where to write. An empty volume is mounted at /tmp/own-files.
    files: ["/tmp/own-files/audit-$(JOBSCRIBE_WORKER_ID).log"]
  workers:
    - replicas: 2
      template:
        spec:
          initContainers:
            - name: prepare
              image: python:3.13-slim
              command: [echo, "Fetched the input"]
              securityContext: &restricted
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
          containers:
            - name: worker
              image: python:3.13-slim
              command:
                - python3
                - -c
                - |
                  import logging, logging.handlers, os, time

                  # It rotates every 2 kB. On the volume, the pieces make one app.log.
                  path = os.path.join(os.environ["JOBSCRIBE_LOG_DIR"], "app.log")
                  handler = logging.handlers.RotatingFileHandler(path, maxBytes=2000, backupCount=5)
                  logging.basicConfig(level=logging.INFO, handlers=[handler])
                  for step in range(500):
                      logging.info("step %d", step)
                      time.sleep(0.01)

                  worker = os.environ["JOBSCRIBE_WORKER_ID"]
                  os.makedirs("/tmp/own-files", exist_ok=True)
                  with open(f"/tmp/own-files/audit-{worker}.log", "w") as audit:
                      print("Worker", worker, "is done", file=audit)
              securityContext: *restricted
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
