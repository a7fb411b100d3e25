"""Environment variables, read at each use and as leniently as Ollama reads them."""

import os
from pathlib import Path

DEFAULT_PARALLEL = 16
DEFAULT_MAX_QUEUE = 512
MODELS_PER_DEVICE = 3
CACHE_TYPES = ("f16", "q8_0", "q4_0")
DEFAULT_MAX_BODY_BYTES = 32 * 2**20


def text(name: str) -> str:
    """The variable's value without surrounding spaces and quotes; empty when unset."""
    return os.environ.get(name, "").strip().strip("\"'")


def flag(name: str, default: bool = False) -> bool:
    value = text(name).lower()
    return value not in ("0", "f", "false", "no", "off") if value else default


def count(name: str, default: int) -> int:
    """A positive whole number. Zero and anything unreadable mean the default."""
    value = text(name)
    return (int(value) if value.isascii() and value.isdigit() else 0) or default


def models_dir() -> Path:
    return Path(text("OLLAMA_MODELS") or "~/.ollama/models").expanduser()


def context_length() -> int:
    """The default `num_ctx`, or 0 if it goes by the memory of the GPUs."""
    return count("OLLAMA_CONTEXT_LENGTH", 0)


def num_parallel(default: int = DEFAULT_PARALLEL) -> int:
    """How many requests one model advances at once."""
    return count("OLLAMA_NUM_PARALLEL", default)


def max_queue() -> int:
    """How many requests may wait for their turn, for all models together."""
    return count("OLLAMA_MAX_QUEUE", DEFAULT_MAX_QUEUE)


def max_loaded_models(gpus: int) -> int:
    return count("OLLAMA_MAX_LOADED_MODELS", MODELS_PER_DEVICE * max(1, gpus))


def cache_type() -> str:
    value = text("OLLAMA_KV_CACHE_TYPE").lower()
    return value if value in CACHE_TYPES else CACHE_TYPES[0]


def flash_attention() -> bool | None:
    """`None` is wherever the device has it."""
    return flag("OLLAMA_FLASH_ATTENTION") if text("OLLAMA_FLASH_ATTENTION") else None


def gpu_overhead_bytes() -> int:
    """To be left free on each GPU."""
    return count("OLLAMA_GPU_OVERHEAD", 0)


def debug() -> bool:
    return flag("OLLAMA_DEBUG")


def origins() -> list[str]:
    """Web origins that may call the server, beside the local ones. `*` stands for any text."""
    return [origin.strip() for origin in text("OLLAMA_ORIGINS").split(",") if origin.strip()]


def max_body_bytes() -> int:
    return count("OLLAMA_NATIVE_MAX_BODY", DEFAULT_MAX_BODY_BYTES)
