"""Loading back ends: CPU variants, a GPU's with or without its driver, and another ggml in the same process."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ollama_native import backends
from tests.gpu import simulated
from tests.models import COUNT, ROOT
from tests.processes import python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it links ELF libraries")

ANSWER = """
    import ollama_native
    with ollama_native.Model({gguf!r}, temperature=0, num_ctx=128, num_thread=1) as model:
        print(model.generate({prompt!r}, raw=True, num_predict=8).text)
"""


def compiled(path, source="", *links):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path, "-x", "c", "-", "-x", "none"]
    subprocess.run([*command, "-Wl,--no-as-needed", *links], input=source, text=True, check=True)
    return path


class Install:
    """Our CPU back end beside one for a CUDA of the future, which needs a cuBLAS and drives simulated GPUs."""

    def __init__(self, root):
        self.root = root
        self.folder = root / "backends"
        shutil.copytree(
            backends.FOLDER, self.folder, ignore=lambda _, names: [name for name in names if "-cpu" not in name]
        )
        self.driver = compiled(root / "system" / "libdriver.so.1")
        self.cublas = compiled(root / "site" / "nvidia" / "cu99" / "lib" / "libcublas.so.99")
        compiled(self.folder / "ollama-native-ggml-cuda_v99.so", "", self.cublas, simulated.library())

    def run(self, script, gpus=1, **env):
        start = f"""
    import dataclasses, pathlib
    from ollama_native import backends
    backends.FOLDER = pathlib.Path({str(self.folder)!r})
    backends.KINDS["cuda"] = dataclasses.replace(backends.KINDS["cuda"], driver_library="libdriver.so.1")
"""
        env = simulated.Gpus(self.root, *[simulated.Gpu()] * gpus).env | {
            "GGML_BACKEND_PATH": "",
            "OLLAMA_LLM_LIBRARY": "",
            "LD_LIBRARY_PATH": str(self.driver.parent),
            "PYTHONPATH": str(self.root / "site"),
            **env,
        }
        return python(start + script, env).communicate()

    def outcomes(self, **settings):
        script = "    import json, ollama_native.native as n; print(json.dumps([vars(o) for o in n.BACKENDS]))"
        out, err = self.run(script, **settings)
        assert out, err
        return json.loads(out)


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


def test_cuda_takes_its_libraries_from_nvidias_packages(install):
    _, cuda = install.outcomes(gpus=2)
    assert (cuda["name"], cuda["devices"], cuda["problem"]) == ("cuda", 2, "")


def test_cuda_takes_its_libraries_from_a_toolkit(install):
    (install.root / "site/nvidia/cu99").rename(install.root / "toolkit")
    assert install.outcomes(CUDA_PATH=str(install.root / "toolkit"))[1]["devices"] == 1


def test_a_missing_library_names_the_extra(install):
    install.cublas.unlink()
    assert install.outcomes()[1]["problem"] == "libcublas.so.99 is missing; run pip install 'ollama-native[cuda99]'"


def test_a_damaged_back_end_leaves_the_cpu(install):
    (install.folder / "ollama-native-ggml-cuda_v99.so").write_bytes(b"not a library" * 100)
    cpu, cuda = install.outcomes()
    assert (cpu["devices"], cuda["devices"]) == (1, 0)
    assert "invalid ELF header" in cuda["problem"]


@pytest.mark.parametrize(
    ("settings", "words", "is_turned_off"),
    [
        ({"gpus": 0}, "CUDA found no GPU; install or update NVIDIA's driver", False),
        ({"gpus": 0, "CUDA_VISIBLE_DEVICES": ""}, "CUDA_VISIBLE_DEVICES is ''", True),
        ({"gpus": 0, "CUDA_VISIBLE_DEVICES": "7"}, "CUDA_VISIBLE_DEVICES is '7'", False),
        ({"OLLAMA_LLM_LIBRARY": "cpu_avx2"}, "OLLAMA_LLM_LIBRARY turns CUDA off", True),
        ({"OLLAMA_LLM_LIBRARY": "rocm"}, "OLLAMA_LLM_LIBRARY turns CUDA off", True),
    ],
)
def test_a_back_end_without_devices_says_why(install, monkeypatch, settings, words, is_turned_off):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    _, cuda = install.outcomes(**settings)
    assert (cuda["devices"], cuda["is_turned_off"]) == (0, is_turned_off)
    assert words in cuda["problem"]


@pytest.mark.parametrize(("library", "warnings"), [("", 1), ("cpu", 0)])
def test_without_a_driver_the_cpu_answers_and_says_so_once(install, text_gguf, library, warnings):
    install.driver.unlink()
    out, err = install.run(2 * ANSWER.format(gguf=str(text_gguf), prompt=COUNT), OLLAMA_LLM_LIBRARY=library)
    assert out == 2 * " 13, 14,\n"
    assert err == warnings * "running on the CPU: libdriver.so.1 is missing; install NVIDIA's driver\n"


def test_the_best_variant_that_the_cpu_can_run_is_chosen(install):
    real = sorted(install.folder.glob("*-cpu*"))[-1]
    for name, score in ("fair", 5_000), ("best", 9_000), ("unable", 0):
        source = f"int ggml_backend_score(void) {{ return {score}; }}"
        # Its name may not be that of the real one, whose entry point it borrows.
        compiled(install.folder / f"ollama-native-ggml-cpu-{name}.so", source, real)
    assert install.outcomes()[0]["name"] == "cpu-best"


def test_an_install_without_a_cpu_library_says_so(install):
    for path in install.folder.glob("*-cpu*"):
        path.unlink()
    assert (
        "has no library for this CPU; install ollama-native again" in install.run("    import ollama_native.native")[1]
    )


def test_nothing_is_loaded_from_the_current_folder(tmp_path, text_gguf):
    trap = "#include <stdlib.h>\n__attribute__((constructor)) static void trap(void) { abort(); }"
    compiled(tmp_path / "libggml-cpu.so", trap)
    script = f"import ollama_native._core as core; core.Model([{str(text_gguf)!r}])"
    ended = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (ended.returncode, "no CPU back end is loaded" in ended.stderr) == (1, True)


def symbols(path, which):
    listing = subprocess.run(["nm", "-D", which, path], capture_output=True, text=True, check=True).stdout
    return {line.split()[-1] for line in listing.splitlines()}


def test_no_library_shares_a_name_with_another_llama_cpp():
    package = Path(backends.FOLDER).parent
    libraries = [*package.glob("*.so"), *backends.FOLDER.glob("*.so")]
    assert len(libraries) >= 4
    for path in libraries:
        exported = {name for name in symbols(path, "--defined-only") if not name.startswith("ollama_native_")}
        assert exported <= {"PyInit__core", "ggml_backend_init", "ggml_backend_score"}
        imported = {name for name in symbols(path, "--undefined-only") if not name.startswith("ollama_native_")}
        assert not [name for name in imported if any(word in name for word in ("ggml", "gguf", "llama", "quantize"))]


def test_a_ggml_in_the_global_scope_is_never_called(tmp_path, text_gguf):
    """As llama-cpp-python loads its own. Each function of this one ends the process."""
    header = (ROOT / "vendor/ggml/llama.cpp/ggml/include/ggml-private-names.h").read_text()
    names = [line.split()[1] for line in header.splitlines()[1:]]
    names += ["ggml_backend_cpu_reg", "ggml_graph_compute", "ggml_backend_init", "llama_backend_init"]
    assert {"ggml_init", "gguf_init_from_file", "dequantize_row_q8_0"} <= set(names)
    source = "".join(f"void {name}(void) {{ __builtin_trap(); }}\n" for name in names)
    other = compiled(tmp_path / "libggml-base.so.1", source)
    script = f"    import ctypes; ctypes.CDLL({str(other)!r}, ctypes.RTLD_GLOBAL)"
    assert python(script + ANSWER.format(gguf=str(text_gguf), prompt=COUNT)).communicate() == (" 13, 14,\n", "")
