"""What `doctor` prints."""

import os
import platform
import sys
from collections.abc import Iterator

import psutil

from ollama_native import __version__, machine
from ollama_native.backend_kinds import KINDS, Library
from ollama_native.cli.doctor import advice, asking, hardware
from ollama_native.cli.doctor.facts import Gpu, Hardware, Module
from ollama_native.cli.listing import aligned
from ollama_native.cli.spinner import Spinner
from ollama_native.errors import Error
from ollama_native.printable import one_line
from ollama_native.wire import units

# By name, since the report gets pasted in public and other variables hold keys.
_SHOWN = (
    *("OLLAMA_LLM_LIBRARY", "OLLAMA_VULKAN", "OLLAMA_IGPU_ENABLE", "OLLAMA_SCHED_SPREAD", "OLLAMA_GPU_OVERHEAD"),
    *("OLLAMA_FLASH_ATTENTION", "OLLAMA_KV_CACHE_TYPE", "OLLAMA_CONTEXT_LENGTH", "OLLAMA_NUM_PARALLEL"),
    *("OLLAMA_NATIVE_KERNELS", "GGML_BACKEND_PATH", "HSA_OVERRIDE_GFX_VERSION"),
    *dict.fromkeys(name for backend in KINDS for name in advice.selectors(backend)),
)
_BUSY_SHARE = 0.5


def doctor() -> None:
    """Raises `Error`, after the report, if no model can run."""
    with Spinner():
        found = hardware.find()
        module = asking.ask()
    print(*describe(module, found), sep="\n", flush=True)
    if module.failure:
        raise Error(module.failure)


def describe(module: Module, found: Hardware) -> Iterator[str]:
    yield from aligned([*_machine(found), *_installation(module)])
    if module.gpus:
        yield ""
        yield from aligned([("DEVICE", "DESCRIPTION", "FREE", "TOTAL", "IN USE"), *map(_row, module.gpus)])
    yield ""
    yield from map(one_line, _verdict(module, found))
    for subject, reasons in advice.findings(module, found):
        yield f"\n{one_line(subject)} is not in use{':' if reasons else '.'}"
        yield from (f"  - {one_line(reason)}" for reason in reasons)


def _machine(found: Hardware) -> Iterator[tuple[str, str]]:
    yield "Version", f"ollama-native {__version__}, Python {platform.python_version()} at {sys.executable}"
    yield (
        "System",
        f"{platform.system()} {platform.release()} {platform.machine()}" + ", container" * found.in_container,
    )
    yield "CPU", hardware.cpu_name()
    if features := hardware.cpu_features():
        yield "Features", " ".join(features)
    cores = machine.cores()
    physical = psutil.cpu_count(logical=False) or cores
    yield "Cores", f"{cores}" + f" of {physical}, by this process's affinity or CPU quota" * (cores < physical)
    yield "Memory", f"{units.size(machine.available_memory())} available of {units.size(machine.total_memory())}"
    if variables := [f"{name}={os.environ[name]}" for name in _SHOWN if name in os.environ]:
        yield "Environment", one_line(" ".join(variables))


def _installation(module: Module) -> Iterator[tuple[str, str]]:
    if not module.libraries:
        return
    cpu, *others = module.libraries
    yield "Build", module.build
    yield "CPU library", cpu.name + ", compiled for one machine" * (cpu.name == "cpu")
    yield "Compiled for", " ".join(name for name, value in cpu.features.items() if value == "1")
    yield "Kernels", _kernels(module)
    for library in others:
        yield f"Back end {library.name}", one_line(_state(library))


def _kernels(module: Module) -> str:
    if not module.kernel_sets:
        return "llama.cpp's; ours need x86-64 with AVX2, and a build by GCC or Clang"
    best = module.kernel_sets[0]
    chosen = "llama.cpp's" if module.kernels == "off" else f"ollama-native {module.kernels}"
    return chosen if module.kernels == best else f"{chosen}; unset OLLAMA_NATIVE_KERNELS for our faster {best}"


def _state(library: Library) -> str:
    return library.problem or f"{library.devices} device{'s' * (library.devices != 1)}"


def _row(gpu: Gpu) -> tuple[str, ...]:
    description = gpu.description + ", integrated" * gpu.is_integrated
    sizes = map(units.size, (gpu.free_bytes, gpu.total_bytes))
    return gpu.name, description, *sizes, "no" if gpu.passed_over else "yes"


def _verdict(module: Module, found: Hardware) -> Iterator[str]:
    used = [gpu for gpu in module.gpus if not gpu.passed_over]
    if module.failure:
        yield "No model can run."
    elif used:
        yield f"Models run on {', '.join(gpu.name for gpu in used)}, and what does not fit there on the CPU."
    elif module.gpus or found.cards:
        yield "Models run on the CPU."
    else:
        yield f"Models run on the CPU. {advice.without_gpus(module, found)}"
    for gpu in used:
        if not gpu.is_integrated and gpu.free_bytes < _BUSY_SHARE * gpu.total_bytes:
            taken = units.size(gpu.total_bytes - gpu.free_bytes)
            yield f"Other programs hold {taken} of {gpu.name}. `ollama-native ps` shows a server's models."
