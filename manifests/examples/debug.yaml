# Worker 1 waits for a debugger, while worker 0, in the same pod, runs as usual.
#   jobscribe debug debug -w 1
#   jdb -attach 127.0.0.1:5005
apiVersion: jobscribe.dev/v1alpha1
kind: DistributedJob
metadata:
  name: debug
spec:
  debug:
    workers: [1]
    wait: true
  workers:
    - replicas: 1
      workersPerPod: 2
      template:
        spec:
          containers:
            - name: worker
              image: eclipse-temurin:21-jdk
              # Your own would be: command: [java, -jar, app.jar]
              command:
                - sh
                - -c
                - |
                  cd "$(mktemp -d)" && cat > Worker.java <<'END'
                  class Worker {
                    static int answer = 41;

                    public static void main(String[] args) {
                      report();
                    }

                    static void report() {
                      System.out.println("The answer is " + answer);
                    }
                  }
                  END
                  exec java Worker.java
              # This and the pod's securityContext are what the `restricted` Pod Security level asks for.
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
