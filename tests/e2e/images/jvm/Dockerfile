# A JVM that can run a source file, log and be debugged, and debugpy. jlink cuts Debian's JDK down to that.
ARG BASE_IMAGE=docker.io/library/python:3.13-slim

FROM ${BASE_IMAGE} AS jdk
# The package's scripts fail without the folder for manual pages, which slim images leave out.
RUN mkdir -p /usr/share/man/man1 && apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends default-jdk-headless >/dev/null \
 && jlink --add-modules java.logging,jdk.compiler,jdk.jdwp.agent --strip-java-debug-attributes \
      --no-header-files --no-man-pages --output /opt/java
RUN pip install --quiet --no-compile --target /opt/debugpy debugpy

FROM ${BASE_IMAGE}
COPY --from=jdk /opt/java /opt/java
COPY --from=jdk /opt/debugpy /opt/debugpy
ENV PATH=/opt/java/bin:$PATH PYTHONPATH=/opt/debugpy
# As many images do. Kubernetes' $(NAME) cannot see it, and the tests check that it is kept.
ENV JAVA_TOOL_OPTIONS="-XX:+UseSerialGC -XX:TieredStopAtLevel=1"
