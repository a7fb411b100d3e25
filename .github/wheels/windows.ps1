# Chooses the compiler, and installs ccache and the toolkit for WHEEL_LIBRARY at the version WHEEL_TOOLKIT.
$ErrorActionPreference = "Stop"
$PSNativeCommandUseErrorActionPreference = $true

function Install-From($url, $arguments) {
    $installer = Join-Path $env:RUNNER_TEMP "installer.exe"
    Invoke-WebRequest $url -OutFile $installer -MaximumRetryCount 3
    $status = (Start-Process $installer -ArgumentList $arguments -Wait -PassThru).ExitCode
    if ($status) { throw "The installer from $url ended with status $status" }
}

function Export-Variable($name, $value) {
    Add-Content $env:GITHUB_ENV "$name=$($value -replace '\\', '/')"
}

choco install ccache --yes --no-progress
$version = $env:WHEEL_TOOLKIT

if ($env:WHEEL_LIBRARY -eq "cuda") {
    $release = $version -replace '\.\d+$'
    $parts = "nvcc", "cudart", "cublas", "cublas_dev", "nvml_dev", "thrust"
    if ([version]$release -ge [version]"13.0") { $parts += "crt", "nvvm", "nvptxcompiler" }
    $url = "https://developer.download.nvidia.com/compute/cuda/$version/network_installers/cuda_${version}_windows_network.exe"
    Install-From $url (@("-s") + ($parts | ForEach-Object { "${_}_$release" }))
    $root = "$env:ProgramFiles\NVIDIA GPU Computing Toolkit\CUDA\v$release"
    Export-Variable CUDA_PATH $root
    Add-Content $env:GITHUB_PATH "$root\bin"
    # On Windows nvcc works only with MSVC, which cannot compile our kernels. These wheels use llama.cpp's on the CPU.
    Export-Variable CC cl
    Export-Variable CXX cl
    return
}

# Clang with GCC's flags compiles our kernels, and shares its ABI and runtime with Python.
$llvm = "$env:ProgramFiles\LLVM\bin"
Export-Variable CC "$llvm\clang.exe"
Export-Variable CXX "$llvm\clang++.exe"
# `__builtin_cpu_supports` needs a library that Clang does not link by itself here. The copy has no space in its path.
$builtins = Join-Path $env:RUNNER_TEMP "builtins.lib"
Copy-Item (& "$llvm\clang.exe" --rtlib=compiler-rt --print-libgcc-file-name) $builtins
Export-Variable LDFLAGS $builtins

if ($env:WHEEL_LIBRARY -eq "vulkan") {
    $url = "https://sdk.lunarg.com/sdk/download/$version/windows/vulkansdk-windows-X64-$version.exe"
    Install-From $url @("--accept-licenses", "--default-answer", "--confirm-command", "install")
    Export-Variable VULKAN_SDK "C:\VulkanSDK\$version"
}
