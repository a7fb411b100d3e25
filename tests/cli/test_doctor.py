import os
import platform
import re
import sys

import pytest

from ollama_native import __version__
from ollama_native.backend_kinds import Library
from ollama_native.cli.doctor import advice, asking, hardware, report
from ollama_native.cli.doctor.facts import Card, Gpu, Hardware, Module
from ollama_native.native import kernels
from tests.cli.processes import output_of, run
from tests.gpu import simulated

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the made-up machines are POSIX")

FIRST, SECOND = "0000:01:00.0", "0000:02:00.0"
CPU = Library("cpu", devices=1)

# Runs in every Python that is started. It stands for a driver, or a module, that takes its process down.
FAULT = """
import os, signal, sys

class Finder:
    def find_spec(self, name, *_):
        if name == "ollama_native._core":
            {}

sys.meta_path.insert(0, Finder())
"""


class Machine:
    """The files and the programs of a made-up Linux."""

    def __init__(self, root):
        self.root = root

    def write(self, name, text=""):
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def card(self, vendor, driver, *, at=FIRST, kind="0x030000", files=()):
        folder = f"sys/bus/pci/devices/{at}"
        for name, text in {"vendor": f"0x{vendor}", "device": "0x1234", "class": kind, "drm/renderD128/x": ""}.items():
            self.write(f"{folder}/{name}", text + "\n")
        if driver:
            (self.root / folder / "driver").symlink_to(self.write(f"drivers/{driver}"))
        for name in files:
            self.write(name)

    def program(self, name, says, status=0):
        self.write(f"bin/{name}", f"#!/bin/sh\nprintf '%s\\n' '{says}'\nexit {status}\n").chmod(0o755)

    def find(self, system="linux"):
        return hardware.find(self.root, system)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    for name in [name for name in os.environ if name.endswith("VISIBLE_DEVICES")] + ["KUBERNETES_SERVICE_HOST"]:
        monkeypatch.delenv(name, raising=False)
    return Machine(tmp_path)


def reasons(found, *libraries, gpus=()):
    """Of the one GPU that is not in use."""
    [finding] = advice.findings(Module((CPU, *libraries), gpus), found)
    return "\n".join(finding.reasons)


def with_fault(tmp_path, statement):
    (tmp_path / "sitecustomize.py").write_text(FAULT.format(statement))
    return {"PYTHONPATH": tmp_path}


def test_it_describes_this_installation_and_keeps_secrets():
    text = output_of(run("doctor", OLLAMA_LLM_LIBRARY="cpu", GGML_BACKEND_PATH="", OLLAMA_API_KEY="hunter2"))
    assert f"ollama-native {__version__}" in text
    assert re.search(rf"^Kernels +{'llama.cpp' if kernels() == 'off' else f'ollama-native {kernels()}'}", text, re.M)
    assert re.search(r"^CPU library +cpu", text, re.M)
    assert "OLLAMA_LLM_LIBRARY=cpu" in text
    assert "Models run on the CPU." in text
    assert "hunter2" not in text


def test_it_lists_devices_and_says_which_are_used(tmp_path):
    busy, integrated = simulated.Gpu(8 * 10**9, free_bytes=10**9), simulated.Gpu(integrated=True)
    text = output_of(run("doctor", **simulated.Gpus(tmp_path, busy, integrated).env))
    assert re.search(r"^Sim0 .* 1 GB +8 GB +yes$", text, re.M)
    assert re.search(r"^Sim1 .*integrated.* no$", text, re.M)
    assert "Models run on Sim0, and" in text
    assert "Other programs hold 7 GB of Sim0" in text
    assert re.search(r"^Sim1 .* is not in use:\n  - .*OLLAMA_IGPU_ENABLE=1", text, re.M)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("os.kill(os.getpid(), signal.SIGILL)", "met an instruction that this CPU lacks"),
        ("raise ImportError('libstdc++.so.6 is too old')", "failed (ImportError: libstdc++.so.6 is too old)"),
    ],
)
def test_a_module_that_does_not_load_still_leaves_a_report(tmp_path, fault, cause):
    result = run("doctor", **with_fault(tmp_path, fault))
    assert result.returncode == 1
    assert re.search(r"^Memory .* available of", result.stdout, re.M)
    assert "No model can run." in result.stdout
    assert result.stderr.startswith(f"Error: loading the compiled module {cause}; install ollama-native again")


def test_a_module_that_hangs_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(with_fault(tmp_path, "signal.pause()")["PYTHONPATH"]))
    monkeypatch.setattr(asking, "_TIMEOUT_S", 0.2)
    assert "hung for 0.2 s" in asking.ask().failure


def test_a_named_library_that_crashes_is_blamed(tmp_path):
    fault = with_fault(tmp_path, "os.environ['GGML_BACKEND_PATH'] and os.kill(os.getpid(), signal.SIGSEGV)")
    result = run("doctor", GGML_BACKEND_PATH="bad.so", **fault)
    assert "CPU library" in result.stdout
    assert re.match(r"Error: loading the library in GGML_BACKEND_PATH crashed with signal 11", result.stderr)


def test_the_back_end_that_crashes_is_told_from_the_one_that_works(monkeypatch):
    def child(variables):
        wanted = variables.get("OLLAMA_LLM_LIBRARY")
        if wanted in (None, "vulkan"):
            raise asking._Silent("crashed")
        return Module((CPU, Library("cuda", devices=wanted == "cuda"), Library("vulkan", problem="turned off")))

    monkeypatch.setattr(asking, "_ask", child)
    module = asking.ask()
    assert module.libraries[1:] == (Library("cuda", devices=1), Library("vulkan", problem="loading it crashed"))
    assert "set OLLAMA_LLM_LIBRARY" in module.failure


def test_kernels_that_this_cpu_lacks_are_a_failure():
    result = run("doctor", OLLAMA_NATIVE_KERNELS="avx9")
    assert (result.returncode, "CPU library" in result.stdout) == (1, True)
    assert 'OLLAMA_NATIVE_KERNELS is "avx9"' in result.stderr


def test_only_gpus_count_among_the_devices_on_the_bus(machine):
    machine.card("1a03", "ast", at="0000:03:00.0")
    machine.card("8086", "intel_vpu", at="0000:04:00.0", kind="0x120000")
    machine.card("10de", "snd_hda_intel", at="0000:01:00.1", kind="0x040300")
    machine.card("10de", "nvidia", kind="0x030200")
    machine.card("1002", "amdgpu", at=SECOND, kind="0x120000")
    assert machine.find().cards == (
        Card("NVIDIA", "NVIDIA GPU 10de:1234", FIRST),
        Card("AMD", "AMD GPU 1002:1234", SECOND),
    )


@pytest.mark.parametrize(
    ("vendor", "driver", "builds"),
    [("10de", "nvidia", "CUDA or Vulkan"), ("1002", "amdgpu", "ROCm or Vulkan"), ("8086", "xe", "with Vulkan")],
)
def test_a_card_without_a_back_end_names_the_builds_that_have_one(machine, vendor, driver, builds):
    machine.card(vendor, driver)
    assert builds in reasons(machine.find(), Library("metal"))


@pytest.mark.parametrize(
    ("driver", "expected"), [("", "install NVIDIA's driver"), ("nouveau", "has no CUDA"), ("vfio-pci", "virtual")]
)
def test_the_wrong_kernel_driver_replaces_the_back_ends_guess(machine, driver, expected):
    machine.card("10de", driver)
    said = reasons(machine.find(), Library("cuda", problem="a guess"))
    assert expected in said
    assert "a guess" not in said


def test_a_back_ends_problem_is_given_for_its_own_vendor_only(machine):
    machine.card("10de", "nvidia")
    libraries = Library("cuda", problem="libcublas.so.13 is missing"), Library("hip", problem="no ROCm")
    assert reasons(machine.find(), *libraries) == "cuda: libcublas.so.13 is missing"


def test_a_back_end_that_is_turned_off_is_named_beside_an_obstacle(machine):
    machine.card("10de", "nouveau")
    off = Library("cuda", problem="OLLAMA_LLM_LIBRARY turns CUDA off", is_turned_off=True)
    assert re.fullmatch(r".*nouveau.*\ncuda: OLLAMA_LLM_LIBRARY turns CUDA off", reasons(machine.find(), off))


def test_a_variable_that_hides_one_of_two_cards_is_named(machine, monkeypatch):
    machine.card("10de", "nvidia")
    machine.card("10de", "nvidia", at=SECOND)
    found, cuda, seen = machine.find(), Library("cuda", devices=1), (Gpu("CUDA0", "NVIDIA L4", "CUDA", FIRST),)
    assert "update its driver" in reasons(found, cuda, gpus=seen)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert "CUDA_VISIBLE_DEVICES is '0'" in reasons(found, cuda, gpus=seen)
    assert advice.findings(Module((CPU, cuda), seen), found)[0].subject.endswith(SECOND)


@pytest.mark.parametrize(
    ("vendor", "files", "expected"),
    [
        ("10de", [], "lacks /dev/nvidiactl; start it with --gpus all"),
        ("1002", ["dev/dri/renderD128"], "lacks /dev/kfd; start it with --device /dev/kfd --device /dev/dri"),
        ("8086", [], "lacks /dev/dri/renderD128; start it with --device /dev/dri"),
    ],
)
def test_a_container_without_the_device_is_told_the_flags(machine, vendor, files, expected):
    machine.card(vendor, "any", files=[".dockerenv", *files])
    assert expected in reasons(machine.find(), Library("vulkan", problem="no GPU"))


@pytest.mark.parametrize(("marker", "remedy"), [(".dockerenv", "--group-add {id}"), ("none", "usermod -aG {name} ")])
def test_a_device_that_the_user_may_not_open_names_its_group(machine, monkeypatch, marker, remedy):
    machine.card("1002", "amdgpu", files=[marker, "dev/kfd", "dev/dri/renderD128"])
    kfd = machine.root / "dev/kfd"
    assert not machine.find().cards[0].obstacles
    # Root may open anything.
    monkeypatch.setattr(os, "access", lambda path, mode: path != kfd)
    [obstacle] = machine.find().cards[0].obstacles
    assert "may not open /dev/kfd" in obstacle
    assert remedy.format(id=kfd.stat().st_gid, name=kfd.group()) in obstacle


def test_nvidia_smi_names_the_cards_and_adds_those_off_the_bus(machine):
    machine.card("10de", "nvidia", at="0000:0a:00.0")
    machine.program("nvidia-smi", "00000000:0A:00.0, NVIDIA L4, 580.1\n00000000:02:00.0, Tesla T4, 580.1")
    assert machine.find().cards == (
        Card("NVIDIA", "NVIDIA L4, driver 580.1", "0000:0a:00.0"),
        Card("NVIDIA", "Tesla T4, driver 580.1", SECOND),
    )


def test_a_half_updated_driver_is_quoted(machine):
    machine.card("10de", "nvidia")
    machine.program("nvidia-smi", "Failed to initialize NVML: Driver/library version mismatch\nmore", status=18)
    assert "version mismatch); restart" in reasons(machine.find(), Library("cuda", problem="no GPU"))


def test_a_jetson_has_no_card_on_the_bus_and_is_known_by_its_name(machine):
    machine.write("etc/nv_tegra_release")
    assert "CUDA" in reasons(machine.find())
    assert not advice.findings(Module((CPU,), (Gpu("CUDA0", "Orin", "CUDA", "0000:00:00.0"),)), machine.find())


def test_a_mac_under_rosetta_is_told_to_change_its_python(machine, monkeypatch):
    machine.program("sysctl", "1")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    assert "Rosetta" in reasons(machine.find("darwin"))
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    assert not advice.findings(Module((CPU,), (Gpu("MTL0", "Apple M4", "MTL"),)), machine.find("darwin"))


def test_windows_lists_its_cards_and_those_that_are_disabled(machine):
    lines = r"PCI\VEN_10DE&DEV_2684\4&1|22|NVIDIA RTX 4090", r"PCI\VEN_8086&DEV_A780|0|Intel UHD", r"ROOT\X|0|Remote"
    machine.program("powershell", "\r\n".join(lines))
    disabled, working = machine.find("win32").cards
    assert (disabled.title, "code 22" in disabled.obstacles[0]) == ("NVIDIA RTX 4090", True)
    assert working == Card("Intel", "Intel UHD")


def test_a_card_under_two_back_ends_is_in_use_and_names_cannot_steer_the_terminal():
    gpus = Gpu("CUDA0", "NVIDIA\x1b[2J", "CUDA", FIRST), Gpu("Vulkan0", "NVIDIA", "Vulkan", FIRST, passed_over="twin")
    text = "\n".join(report.describe(Module((CPU,), gpus), Hardware((Card("NVIDIA", "L4", FIRST),))))
    assert "Models run on CUDA0, and" in text
    assert "not in use" not in text
    assert "\x1b" not in text
