#!/usr/bin/env bash
# Installs the toolkit for WHEEL_LIBRARY, at the version WHEEL_TOOLKIT, in a manylinux container.
set -euo pipefail

if [[ -x ${WHEEL_TOOLS:-}/bin/ccache ]]; then
    ln -sf "$WHEEL_TOOLS/bin/ccache" /usr/local/bin/ccache
fi

case ${WHEEL_LIBRARY:-cpu} in
cuda)
    machine=$(uname -m)
    release=${WHEEL_TOOLKIT%.*}
    dnf install -y dnf-plugins-core
    dnf config-manager --add-repo \
        "https://developer.download.nvidia.com/compute/cuda/repos/rhel9/${machine/aarch64/sbsa}/cuda-rhel9.repo"
    # The driver's package has only a stub to link against.
    dnf install -y {cuda-minimal-build,cuda-driver-devel,cuda-nvml-devel,libcublas-devel}-"${release/./-}"
    ln -sfn "/usr/local/cuda-$release" /opt/cuda
    ;;
hip)
    cat >/etc/yum.repos.d/rocm.repo <<END
[rocm]
name=ROCm
baseurl=https://repo.radeon.com/rocm/el9/$WHEEL_TOOLKIT/main
gpgcheck=1
gpgkey=https://repo.radeon.com/rocm/rocm.gpg.key
[graphics]
name=What ROCm needs of AMD's graphics stack
baseurl=https://repo.radeon.com/graphics/$WHEEL_TOOLKIT/el/9.7/main/x86_64/
gpgcheck=1
gpgkey=https://repo.radeon.com/rocm/rocm.gpg.key
END
    dnf install -y epel-release
    dnf install -y --enablerepo=crb hip-devel hipblas-devel hipcc rocblas-devel rocm-cmake rocm-device-libs rocm-llvm
    ;;
vulkan)
    ln -sfn "$WHEEL_TOOLS" /opt/vulkan
    ;;
esac
