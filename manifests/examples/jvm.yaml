# One logger.properties for a Java master and Python workers. The JVM picks it up by itself, and
# `jobscribe logs jvm` applies its levels to both languages. `--level all` shows what it hid.
apiVersion: v1
kind: ConfigMap
metadata:
  name: jvm-logging
data:
  logger.properties: |
    handlers = java.util.logging.ConsoleHandler
    java.util.logging.ConsoleHandler.level = ALL
    java.util.logging.SimpleFormatter.format = %1$tF %1$tT %4$s %3$s - %5$s%6$s%n

    .level = INFO
    app.level = FINE
    org.apache.zookeeper.level = WARNING
---
apiVersion: jobscribe.dev/v1alpha1
kind: DistributedJob
metadata:
  name: jvm
spec:
  logging:
    propertiesFrom: {name: jvm-logging, key: logger.properties}
  master:
    template:
      spec:
        containers:
          - name: master
            image: eclipse-temurin:21-jdk
            # Your own would be: command: [java, -jar, app.jar]
            command:
              - sh
              - -c
              - |
                cd "$(mktemp -d)" && cat > Master.java <<'END'
                import java.net.ServerSocket;
                import java.util.logging.Logger;

                class Master {
                  public static void main(String[] args) throws Exception {
                    Logger app = Logger.getLogger("app.Master");
                    Logger library = Logger.getLogger("org.apache.zookeeper.ClientCnxn");
                    app.fine("The greeting is " + System.getProperty("greeting"));
                    library.info("Opening a socket");
                    library.warning("The session has expired");
                    try (ServerSocket server = new ServerSocket(7711)) {
                      int workers = Integer.parseInt(System.getenv("JOBSCRIBE_WORKER_COUNT"));
                      for (int heard = 0; heard < workers; heard++) server.accept().close();
                      app.info("Heard from " + workers + " workers");
                    }
                  }
                }
                END
                exec java Master.java
            env:
              - {name: JAVA_TOOL_OPTIONS, value: -Dgreeting=hello}
            # This and the pod's securityContext are what the `restricted` Pod Security level asks for.
            securityContext: &container-security
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
        securityContext: &pod-security
          runAsNonRoot: true
          runAsUser: 1000
          seccompProfile: {type: RuntimeDefault}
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
                  import logging, os, socket, time
                  logging.basicConfig(level=logging.DEBUG)
                  logging.getLogger("app.worker").debug("Calling the master")
                  logging.getLogger("org.apache.zookeeper").info("Opening a socket")
                  while True:
                      try:
                          socket.create_connection((os.environ["JOBSCRIBE_MASTER_HOST"], 7711)).close()
                          break
                      except OSError:
                          time.sleep(0.2)
              securityContext: *container-security
          securityContext: *pod-security
