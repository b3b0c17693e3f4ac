# A master hands the system's licence texts to four workers, which find it by its DNS name, and adds up
# their counts. Without a cluster: jobscribe run --local -f manifests/examples/wordcount.yaml
apiVersion: jobscribe.dev/v1alpha1
kind: DistributedJob
metadata:
  name: wordcount
spec:
  backoffLimit: 0
  master:
    template:
      spec:
        containers:
          - name: master
            image: python:3.13-slim
            command:
              - python3
              - -c
              - |
                import collections, json, os, pathlib, socket, sys

                workers = int(os.environ["JOBSCRIBE_WORKER_COUNT"])
                found = (path for folder in sys.argv[1:] for path in pathlib.Path(folder).rglob("*"))
                files = sorted(path for path in found if path.is_file() and not path.is_symlink())
                if not files:
                    sys.exit(f"There are no files to count in {sys.argv[1:]}.")
                print(f"Handing {len(files)} files to {workers} workers")

                local = os.environ["JOBSCRIBE_MASTER_HOST"] == "127.0.0.1"
                server = socket.create_server(("127.0.0.1" if local else "", int(os.environ["PORT"])))
                server.settimeout(600)
                counts = {}
                while len(counts) < workers:
                    connection, _ = server.accept()
                    with connection, connection.makefile("rw") as link:
                        worker = int(link.readline())
                        share = [(path.name, path.read_text(errors="replace")) for path in files[worker::workers]]
                        print(json.dumps(share), file=link, flush=True)
                        # Read to the end, which is the worker's goodbye. The job ends when the
                        # master does, and would stop a worker that had more to say.
                        counts[worker] = collections.Counter(json.loads(link.read()))
                    print(f"Worker {worker} counted {counts[worker].total()} words")

                totals = sum(counts.values(), collections.Counter())
                print(f"Total: {totals.total()} words, {len(totals)} different")
                for word, count in sorted(totals.items(), key=lambda item: (-item[1], item[0]))[:10]:
                    print(f"{count:7} {word}")
            args: [/usr/share/common-licenses, /usr/share/licenses]
            env: [{name: PORT, value: "5757"}]
            # This and the pod's securityContext are what the `restricted` Pod Security level asks for.
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
        securityContext:
          runAsNonRoot: true
          runAsUser: 1000
          seccompProfile: {type: RuntimeDefault}
  workers:
    - name: counters
      replicas: 4
      template:
        spec:
          containers:
            - name: worker
              image: python:3.13-slim
              command:
                - python3
                - -c
                - |
                  import collections, json, os, re, socket, sys, time

                  master = os.environ["JOBSCRIBE_MASTER_HOST"], int(os.environ["PORT"])
                  deadline = time.monotonic() + 600
                  while True:
                      try:
                          connection = socket.create_connection(master)
                          break
                      except OSError as error:  # The master may start later than this worker.
                          if time.monotonic() > deadline:
                              sys.exit(f"Could not reach the master at {master}: {error}")
                          time.sleep(0.5)

                  link = connection.makefile("rw")
                  print(os.environ["JOBSCRIBE_WORKER_ID"], file=link, flush=True)
                  counts = collections.Counter()
                  for name, text in json.loads(link.readline()):
                      words = [word.lower() for word in re.findall("[A-Za-z]+", text)]
                      counts.update(words)
                      print(f"{name}: {len(words)} words")
                  print(f"Done: {counts.total()} words", flush=True)
                  print(json.dumps(counts), file=link, flush=True)
                  # Exiting is what closes the connection, so the master cannot end before this worker has.
                  os._exit(0)
              env: [{name: PORT, value: "5757"}]
              # This and the pod's securityContext are what the `restricted` Pod Security level asks for.
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
