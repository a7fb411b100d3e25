"""CMakePresets.json against the pinned llama.cpp. CMake only warns of an option that nothing reads."""

import json
import re
import shutil
import subprocess
import sysconfig

import pytest

from tests.models import ROOT

GGML = ROOT / "vendor/ggml/llama.cpp/ggml"
FILE = json.loads((ROOT / "CMakePresets.json").read_text())
PRESETS = {preset["name"]: preset for preset in FILE["configurePresets"]}
NOT_FOR_USERS = {"auto", "debug", "sanitize"}

ROCM_6 = (
    "gfx900;gfx940;gfx941;gfx942;gfx1010;gfx1012;gfx1030;gfx1100;gfx1101;gfx1102;gfx1151;"
    "gfx906:xnack-;gfx908:xnack-;gfx90a:xnack+;gfx90a:xnack-"
)
# What the oldest toolkit that each preset names can compile for, from NVIDIA's release notes.
_CUDA_11_4 = {35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87}
TOOLKITS = {
    "cuda-11": _CUDA_11_4 | {89, 90},
    "cuda-12": _CUDA_11_4 - {35, 37} | {89, 90, 100, 101, 120},
    "cuda-13": {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121},
}


def options(name):
    preset = PRESETS[name]
    return (options(preset["inherits"]) if "inherits" in preset else {}) | preset["cacheVariables"]


@pytest.fixture(scope="module")
def cmakes_own():
    cmake = shutil.which("cmake", path=sysconfig.get_path("scripts")) or shutil.which("cmake")
    if not cmake:
        pytest.skip("needs cmake, which the dev extra installs")
    listed = subprocess.run([cmake, "--help-variable-list"], capture_output=True, text=True, check=True).stdout
    return {name.replace("<LANG>", language) for name in listed.split() for language in ("C", "CXX", "CUDA", "HIP")}


def read_with(chosen):
    """The variables that are tested or expanded in the files that a build with these options runs."""
    files = [ROOT / "CMakeLists.txt", *ROOT.glob("cmake/*.cmake"), GGML / "CMakeLists.txt", GGML / "src/CMakeLists.txt"]
    backends = re.findall(r"^ggml_add_backend\((\w+)\)", files[-1].read_text(), re.MULTILINE)
    switches = {f"GGML_{backend.upper()}": GGML / f"src/ggml-{backend.lower()}/CMakeLists.txt" for backend in backends}
    files += [GGML / "src/ggml-cpu/CMakeLists.txt", *(switches[key] for key in switches if chosen.get(key) == "ON")]
    code = re.sub(r"#.*", "", "\n".join(path.read_text() for path in files))
    uses = re.findall(r"\b(?:else)?if\s*\([^)]*|\$\{\w+\}", code)
    return {*switches, *re.findall(r"\w+", " ".join(uses))}


def unread(chosen, cmakes_own):
    return set(chosen) - read_with(chosen) - cmakes_own


def amd_family(target):
    """The macro by which the tree picks a target's kernels, or `None`. Newer families are known by their number."""
    chip = target.partition(":")[0]
    macros = [f"__{chip}__", f"__{chip[:-2].upper()}__"]
    header = (GGML / "src/ggml-cuda/vendors/hip.h").read_text().replace("\\\n", "")
    rules = re.findall(r"^#if (.*)\n#define ((?:GCN|CDNA|RDNA)\w+)", header, re.MULTILINE)
    return next((family for condition, family in rules if any(macro in condition for macro in macros)), None)


@pytest.mark.parametrize("name", PRESETS)
def test_every_option_is_read(name, cmakes_own):
    assert unread(options(name), cmakes_own) == set()


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("rocm-7", "GGML_HIPBLAS"),  # an earlier name
        ("rocm-7", "GPU_TARGET"),
        ("metal", "GGML_METAL_USE_BF16"),  # removed
        ("metal", "GPU_TARGETS"),  # another back end's
        ("cuda-12", "CMAKE_CUDA_ARCHITECTURE"),
    ],
)
def test_an_option_that_nothing_reads_is_noticed(name, wrong, cmakes_own):
    assert unread(options(name) | {wrong: "ON"}, cmakes_own) == {wrong}


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_turns_on_only_its_own_back_end(name):
    switches = {"cuda": "CUDA", "jetpack": "CUDA", "rocm": "HIP", "metal": "METAL", "vulkan": "VULKAN"}
    wanted = switches.get(name.partition("-")[0])
    for switch in switches.values():
        assert options(name)[f"GGML_{switch}"] == ("ON" if switch == wanted else "OFF")


def test_the_targets_of_rocm():
    assert options("rocm-6")["GPU_TARGETS"] == ROCM_6
    current = set(ROCM_6.split(";")) - {"gfx940", "gfx941"} | {"gfx1200", "gfx1201"}
    assert sorted(options("rocm-7")["GPU_TARGETS"].split(";")) == sorted(current)


@pytest.mark.parametrize("name", ["rocm-6", "rocm-7"])
def test_the_tree_has_kernels_for_each_amd_target(name):
    unknown = {target for target in options(name)["GPU_TARGETS"].split(";") if not amd_family(target)}
    assert unknown == ({"gfx940", "gfx941"} if name == "rocm-6" else set())


@pytest.mark.parametrize(
    ("target", "family"),
    [("gfx90a:xnack+", "CDNA2"), ("gfx1201", "RDNA4"), ("gfx1036", "RDNA2"), ("gfx1011", None), ("gfx700", None)],
)
def test_amd_targets_are_told_apart(target, family):
    assert amd_family(target) == family


@pytest.mark.parametrize("name", TOOLKITS)
def test_a_toolkit_compiles_its_architectures_and_leaves_no_gpu_out(name):
    listed = options(name)["CMAKE_CUDA_ARCHITECTURES"].split(";")
    entries = [re.fullmatch(r"(\d+)(a?)(-real|-virtual)?", entry).groups() for entry in listed]
    assert {int(number) for number, _, _ in entries} <= TOOLKITS[name]
    # A driver compiles PTX for its own architecture and any later one, so the oldest must have it.
    with_ptx = [int(number) for number, specific, form in entries if not specific and form != "-real"]
    assert min(with_ptx) == max(50, min(TOOLKITS[name]))


def test_a_jetson_gets_code_for_its_own_chip():
    assert options("jetpack-5")["CMAKE_CUDA_ARCHITECTURES"] == "72;87"
    assert options("jetpack-6")["CMAKE_CUDA_ARCHITECTURES"] == "87"


def test_each_preset_can_be_built():
    assert {preset["name"]: preset["configurePreset"] for preset in FILE["buildPresets"]} == {n: n for n in PRESETS}


def test_each_preset_has_its_pip_line():
    documented = re.findall(r"pip install [^\n`]*--preset=([a-z][\w-]*)", (ROOT / "docs/install.md").read_text())
    assert set(documented) - NOT_FOR_USERS == set(PRESETS) - NOT_FOR_USERS


def test_wheels_and_images_are_built_from_portable_presets():
    wheels = re.findall(r"preset: ([\w-]+)", (ROOT / ".github/workflows/wheels.yml").read_text())
    images = re.findall(r"install\.sh ([\w-]+)", (ROOT / "Dockerfile").read_text())
    assert {*wheels} >= {*images, "cuda-12", "cuda-13", "metal", "portable", "rocm-7", "vulkan"}
    assert {options(name)["GGML_NATIVE"] for name in wheels} == {"OFF"}
