# From the repository's root: docker build -f deploy/Dockerfile -t clserve .
ARG BASE=docker.io/library/debian:12-slim

FROM ${BASE} AS build
COPY deploy/packages/build.txt /tmp/
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      dpkg-dev file $(sed 's/#.*//' /tmp/build.txt)
COPY . /src
RUN cmake -S /src -B /build -G Ninja -DBUILD_TESTING=OFF \
 && cmake --build /build --parallel "$(nproc)" --target package \
 && mv /build/clserve_*.deb /clserve.deb

FROM ${BASE}
COPY --from=build /clserve.deb /tmp/
# The user's number is fixed so that volumes keep their owner from one image to the next.
# NVIDIA's container runtime mounts its OpenCL library but not the entry that names it; without the
# library the entry is ignored, and PoCL serves.
RUN groupadd --gid 10001 clserve \
 && useradd --uid 10001 --gid clserve --home-dir /var/lib/clserve --shell /usr/sbin/nologin clserve \
 && install -d -o clserve -g clserve -m 0750 /var/lib/clserve /var/cache/clserve \
 && install -d -o clserve -g clserve /run/clserve \
 && apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      ca-certificates pocl-opencl-icd /tmp/clserve.deb \
 && rm -rf /tmp/clserve.deb /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
 && echo libnvidia-opencl.so.1 >/etc/OpenCL/vendors/nvidia.icd

ENV CLSERVE_LISTEN=0.0.0.0:50051 \
    CLSERVE_METRICS_LISTEN=0.0.0.0:9464 \
    CLSERVE_DATA_DIR=/var/lib/clserve \
    CLSERVE_SHM_SOCKET=/run/clserve/shm.sock \
    POCL_CACHE_DIR=/var/cache/clserve/pocl \
    CUDA_CACHE_PATH=/var/cache/clserve/nvidia \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
VOLUME /var/lib/clserve
EXPOSE 50051 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD ["clserve", "health"]
# It refuses to start until it is given credentials, --insecure, or a loopback address to listen on.
ENTRYPOINT ["clserved"]
