# syntax=docker/dockerfile:1
# The targets are cpu (the default), cuda, rocm and vulkan. See docs/deployment.md.
# Every stage is on Ubuntu 24.04, since a virtual environment needs the Python that made it.

ARG CUDA_VERSION=12.8.1
ARG ROCM_VERSION=7.2.1

FROM ubuntu:24.04 AS build-cpu
RUN --mount=type=bind,target=/src,rw --mount=type=cache,target=/root/.cache \
    sh /src/docker/install.sh portable

FROM nvidia/cuda:${CUDA_VERSION}-devel-ubuntu24.04 AS build-cuda
ARG CUDA_VERSION
RUN --mount=type=bind,target=/src,rw --mount=type=cache,target=/root/.cache \
    sh /src/docker/install.sh "cuda-${CUDA_VERSION%%.*}" "cuda${CUDA_VERSION%%.*}"

FROM rocm/dev-ubuntu-24.04:${ROCM_VERSION}-complete AS build-rocm
ENV HIPCXX=/opt/rocm/llvm/bin/clang++
RUN --mount=type=bind,target=/src,rw --mount=type=cache,target=/root/.cache \
    sh /src/docker/install.sh rocm-7

# Ubuntu's glslc leaves out the shaders that use a GPU's matrix units.
FROM mambaorg/micromamba:2.3.3 AS vulkan-sdk
RUN micromamba create --yes --prefix /opt/conda/envs/vulkan --channel conda-forge \
    glslang=16.2 libvulkan-headers libvulkan-loader shaderc=2025.5 spirv-headers spirv-tools=2026.2

FROM ubuntu:24.04 AS build-vulkan
ENV VULKAN_SDK=/opt/conda/envs/vulkan
COPY --from=vulkan-sdk ${VULKAN_SDK} ${VULKAN_SDK}
RUN --mount=type=bind,target=/src,rw --mount=type=cache,target=/root/.cache \
    sh /src/docker/install.sh vulkan

FROM ubuntu:24.04 AS runtime
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates curl python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --no-log-init --uid 10001 --user-group ollama \
    && install -d -o ollama -g ollama /home/ollama /home/ollama/.ollama
ENV HOME=/home/ollama \
    OLLAMA_HOST=0.0.0.0:11434 \
    PATH=/opt/ollama-native/bin:${PATH}
WORKDIR /home/ollama
VOLUME /home/ollama/.ollama
EXPOSE 11434
# The server may have been given a certificate, which will not be one for this address.
HEALTHCHECK --start-period=20s --timeout=10s CMD ["sh", "-c", \
    "for scheme in http https; do curl -fsk --noproxy '*' \"$scheme://${OLLAMA_HOST#*://}/health\" && exit; done; exit 1"]
ENTRYPOINT ["ollama-native"]
CMD ["serve"]

FROM runtime AS cuda
# NVIDIA's container toolkit reads the first two, and mounts the driver. The third keeps the kernels that it compiles.
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    CUDA_CACHE_PATH=/home/ollama/.ollama/cuda-cache
COPY --from=build-cuda /opt/ollama-native /opt/ollama-native
USER 10001:10001

FROM runtime AS rocm
ARG ROCM_VERSION
COPY <<END /etc/apt/sources.list.d/rocm.list
deb [arch=amd64 signed-by=/etc/apt/keyrings/rocm.asc] https://repo.radeon.com/rocm/apt/${ROCM_VERSION} noble main
END
COPY <<END /etc/apt/preferences.d/rocm
Package: *
Pin: origin repo.radeon.com
Pin-Priority: 600
END
ADD --chmod=644 https://repo.radeon.com/rocm/rocm.gpg.key /etc/apt/keyrings/rocm.asc
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends hip-runtime-amd hipblas rocblas \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build-rocm /opt/ollama-native /opt/ollama-native
USER 10001:10001

FROM runtime AS vulkan
# Mesa drives AMD's and Intel's GPUs. NVIDIA's driver is mounted from the host, and needs EGL and Xext.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
    libegl1 libvulkan1 libxext6 mesa-vulkan-drivers \
    && rm -rf /var/lib/apt/lists/*
ENV NVIDIA_DRIVER_CAPABILITIES=graphics,utility
COPY --from=build-vulkan /opt/ollama-native /opt/ollama-native
USER 10001:10001

FROM runtime AS cpu
COPY --from=build-cpu /opt/ollama-native /opt/ollama-native
USER 10001:10001
