import os
import platform
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from benchmarks.race import tools
from benchmarks.race.peers import PEERS
from tests.models import COUNT

OURS = """
import ollama_native, ollama_native.native
with ollama_native.Model(GGUF, temperature=0, num_ctx=128, num_thread=1) as model:
    reply = model.generate(COUNT, raw=True, num_predict=8)
    print(ollama_native.native.BACKENDS[0].name, model.backend, reply.text, sep="|")
"""
LLAMA_CPP = """
import llama_cpp
theirs = llama_cpp.Llama(GGUF, n_threads=1, n_threads_batch=1, verbose=False)
print(theirs(COUNT, max_tokens=8, temperature=0)["choices"][0]["text"])
"""
TORCH = """
import torch
print(" 13, 14," if (torch.ones(512, 512) @ torch.ones(512, 512)).min() == 512 else "wrong")
"""
REPLY = " 13, 14,"


def run(command, script, gguf, **env):
    clean = {name: value for name, value in os.environ.items() if not name.startswith(("OLLAMA_", "GGML_"))}
    script = f"GGUF, COUNT = {str(gguf)!r}, {COUNT!r}\n{script}"
    ended = subprocess.run([*command, "-c", script], env=clean | env, capture_output=True, text=True, cwd="/")
    assert ended.returncode == 0, ended.stderr
    return ended


def test_auditwheel_agrees_with_the_tag(wheel, tmp_path):
    """It needs nothing but the system's libraries and a GPU's, so a repair adds none."""
    drivers = ("libcuda.so.*", "libcudart.so.*", "libcublas*", "libvulkan.so.*", "libamdhip*", "lib*blas.so.*")
    tag = re.search(r"manylinux_\d+_\d+_\w+", wheel.name)[0]
    excluded = [f"--exclude={name}" for name in drivers]
    subprocess.run(
        [
            tools.find("auditwheel", "check a wheel", "pip install it"),
            "repair",
            "--plat",
            tag,
            *excluded,
            "-w",
            tmp_path,
            wheel,
        ],
        check=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as repaired:
        assert not [name for name in repaired.namelist() if ".libs/" in name and not name.endswith("/")]


def test_it_answers_with_our_kernels(installed, text_gguf):
    variant, backend, text = run([installed], OURS, text_gguf, OLLAMA_LLM_LIBRARY="cpu").stdout.split("|")
    assert (variant.startswith("cpu-"), text) == (True, f"{REPLY}\n")
    assert platform.machine() != "x86_64" or "ollama-native avx" in backend


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it emulates older x86-64 CPUs")
@pytest.mark.parametrize(
    ("cpu", "variant", "kernels"),
    [
        ("Haswell", "cpu-haswell", "ollama-native avx2"),
        ("SandyBridge", "cpu-sandybridge", "llama.cpp's"),
        ("Nehalem", "cpu-x64", "llama.cpp's"),
    ],
)
def test_an_older_cpu_gets_its_own_variant(installed, text_gguf, cpu, variant, kernels):
    qemu = tools.find("qemu-x86_64", "emulate a CPU", "install qemu-user")
    out = run([qemu, "-cpu", cpu, installed], OURS, text_gguf, OLLAMA_LLM_LIBRARY="cpu").stdout
    assert out == f"{variant}|CPU, {kernels} kernels|{REPLY}\n"


def test_without_a_driver_a_cuda_wheel_says_so_and_uses_the_cpu(wheel, installed, text_gguf):
    with zipfile.ZipFile(wheel) as archive:
        if shutil.which("nvidia-smi") or not any("ggml-cuda" in name for name in archive.namelist()):
            pytest.skip("it needs a CUDA wheel, and a machine without NVIDIA's driver")
    ended = run([installed], OURS, text_gguf)
    assert ended.stderr == "running on the CPU: libcuda.so.1 is missing; install NVIDIA's driver\n"
    assert re.fullmatch(rf"cpu-\w+\|CPU, .*\|{REPLY}\n", ended.stdout)


@pytest.fixture(scope="session")
def neighbours():
    """The Python of an environment with conda-forge's llama-cpp-python, which pip would have to compile."""
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    prefix = PEERS / f"neighbours-{version}"
    if not prefix.exists():
        micromamba = tools.find("micromamba", "install llama-cpp-python", "install it")
        packages = f"python={version}", "llama-cpp-python", "llama.cpp=*=cpu*"
        tools.run(micromamba, "create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge", *packages)
    return prefix / "bin" / "python"


@pytest.mark.parametrize("order", [1, -1], ids=["ours first", "ours second"])
@pytest.mark.parametrize("other", [LLAMA_CPP, TORCH], ids=["llama-cpp-python", "torch"])
def test_it_shares_a_process(installed, neighbours, text_gguf, other, order):
    """The first runs again at the end, with the second loaded."""
    first, second = [OURS, other][::order]
    packages = [next(installed.parent.parent.glob("lib/*/site-packages"))]
    if other is TORCH:
        packages.append(next(path for path in sys.path if path.endswith("site-packages")))
    python = installed if other is TORCH else neighbours
    ended = run([python], first + second + first, text_gguf, PYTHONPATH=os.pathsep.join(map(str, packages)))
    assert [line.rpartition("|")[2] for line in ended.stdout.splitlines()] == 3 * [REPLY]
