"""Makes sure that a contestant which is meant to run on a GPU does. Left alone, both would fall back to the CPU."""

import re
import subprocess
from functools import cache
from pathlib import Path

from benchmarks.race.clients import OllamaClient
from benchmarks.race.errors import RaceError
from ollama_native.native import core
from ollama_native.planning.gpus import passed_over

_LISTED = re.compile(r"^\s+(\S+): .* \((\d+) MiB, \d+ MiB free\)$", re.MULTILINE)


def ours() -> list[core.Device]:
    """The GPUs that we put models on, with the memory that is free now."""
    devices = core.devices()
    unused = passed_over(devices)
    if not (used := [device for device in devices if device.is_gpu and device.name not in unused]):
        raise RaceError("ollama-native has no GPU to run on; `ollama-native doctor` says why")
    return used


def title() -> str:
    return ", ".join(f"{device.description} ({device.name})" for device in ours())


def check_ours(client: OllamaClient) -> None:
    """After a request, so that the model is loaded."""
    [model] = client.get("/api/ps")["models"]
    if model["size_vram"] != model["size"]:
        raise RaceError(f"ran with only {model['size_vram'] / model['size']:.0%} of the model on the GPU")


@cache
def of_llama_server(binary: Path) -> tuple[str, ...]:
    """Names for its `--device`, with which it either uses them or fails to start. They are ours, if it has those."""
    try:
        said = subprocess.run([binary, "--list-devices"], capture_output=True, errors="replace").stdout
    except OSError as error:
        raise RaceError(f"{binary} could not be started: {error}") from error
    # A BLAS library is listed too, with no memory.
    if not (listed := [name for name, mebibytes in _LISTED.findall(said) if int(mebibytes)]):
        raise RaceError(f"{binary} finds no GPU, and would run on the CPU; build it for this GPU")
    return tuple([device.name for device in ours() if device.name in listed] or listed)
