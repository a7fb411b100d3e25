"""Reads `CMakePresets.json`, so that llama-server is built for the same GPUs as we are."""

import json
from typing import Any

from benchmarks.gpu.kit import ROOT

_BACKENDS = ("GGML_CUDA", "GGML_HIP", "GGML_METAL", "GGML_VULKAN")
_TARGETS = ("CMAKE_CUDA_ARCHITECTURES", "GPU_TARGETS")


def names() -> list[str]:
    """`cpu` is for trying the scripts. `auto` is left out, since llama.cpp would not make the same choice."""
    return [name for name in _presets() if name == "cpu" or has_gpu(name)]


def has_gpu(name: str) -> bool:
    return any(_variables(name).get(backend) == "ON" for backend in _BACKENDS)


def for_llama_server(name: str) -> list[str]:
    """CMake's options. Whatever the preset, the peer's CPU code is compiled for this machine."""
    chosen = {key: value for key, value in _variables(name).items() if key.startswith((*_BACKENDS, *_TARGETS))}
    return [f"-D{key}={value}" for key, value in {**chosen, "GGML_NATIVE": "ON"}.items()]


def _variables(name: str) -> dict[str, str]:
    preset = _presets()[name]
    inherits = preset.get("inherits", [])
    parents = [inherits] if isinstance(inherits, str) else inherits
    inherited = {key: value for parent in reversed(parents) for key, value in _variables(parent).items()}
    return {**inherited, **preset.get("cacheVariables", {})}


def _presets() -> dict[str, Any]:
    listed = json.loads((ROOT / "CMakePresets.json").read_text())["configurePresets"]
    return {preset["name"]: preset for preset in listed}
