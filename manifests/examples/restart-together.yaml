# Three workers that need each other. Worker 2 fails in the first round, so all start again together.
apiVersion: jobscribe.dev/v1alpha1
kind: DistributedJob
metadata:
  name: restart-together
spec:
  restartScope: Job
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
                  import os, socket, sys, time
                  me, count, attempt = (int(os.environ[f"JOBSCRIBE_{name}"]) for name in ("WORKER_ID", "WORKER_COUNT", "ATTEMPT"))
                  print("Round", attempt)
                  if me == 0:
                      server = socket.create_server(("", 29400))
                      for peer in [server.accept()[0] for _ in range(count - 1)]:
                          peer.close()
                  else:
                      while True:
                          try:
                              leader = socket.create_connection((os.environ["JOBSCRIBE_MASTER_HOST"], 29400), 2)
                              break
                          except OSError:
                              time.sleep(0.2)
                      leader.settimeout(None)
                      leader.recv(1)
                  print("Everyone is here")
                  if attempt == 0:
                      sys.exit("Out of luck") if me == 2 else time.sleep(3600)
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
