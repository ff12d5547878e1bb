# From the repository's root:
#   docker build -f docker/Dockerfile --build-arg TORCH_INDEX=URL -t mentee:cpu .
#   docker build -f docker/Dockerfile --build-arg BUILD=cuda -t mentee:cuda .
# Every node of a cluster needs the same Python and Ray, so the two differ in PyTorch's build alone.
ARG BUILD=cpu

# This image has Python under /usr/local, where the login shells of `ray up` and KubeRay find it.
FROM python:3.14-slim AS system
# `ray up` copies files with rsync, KubeRay's probes call wget, and the learner compiles its updates with g++.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ procps redis-server rsync wget \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 1000 --create-home mentee \
    && install --directory --owner mentee /home/mentee/runs
ENV PIP_NO_CACHE_DIR=1 RAY_USAGE_STATS_ENABLED=0

FROM system AS torch-cpu
# Give the index that PyTorch's install page names for CPU builds. The default build works too, and is gigabytes larger.
ARG TORCH_INDEX
RUN pip install torch==2.16.0 ${TORCH_INDEX:+--index-url "$TORCH_INDEX"}

# This build brings its CUDA libraries. The driver comes from the host, through NVIDIA's container toolkit.
FROM system AS torch-cuda
RUN pip install torch==2.16.0
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM torch-${BUILD}
RUN --mount=type=bind,target=/source,rw pip install "/source[s3]" "ray[default]==2.61.0"
# For `ray up`. Left to itself, pip takes very long to find the boto3 that goes with s3fs.
RUN pip install "boto3==$(python -c 'import botocore; print(botocore.__version__)')"
USER 1000
WORKDIR /home/mentee
CMD ["mentee", "--help"]
