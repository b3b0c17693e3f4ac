# conda-forge's Open MPI 5. Only the image's own PATH finds it, so ranks fail if ssh loses the environment.
ARG BASE_IMAGE=docker.io/library/python:3.13-slim-bookworm

# Word for word as in mpi4's Dockerfile, so that the two share the cached layer.
FROM ${BASE_IMAGE} AS ssh
RUN apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends openssh-server openssh-client >/dev/null

FROM ssh
RUN pip install --quiet --no-cache-dir --break-system-packages 'mpi4py>=4.1'
# `prepare` fills in the folder, which conda has written into the programs.
COPY openmpi @PREFIX@
ENV PATH=$PATH:@PREFIX@/bin MPI4PY_LIBMPI=@PREFIX@/lib/libmpi.so.40
