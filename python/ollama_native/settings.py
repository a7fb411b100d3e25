"""Environment variables, read at each use and as leniently as Ollama reads them."""

import os
import re
from pathlib import Path

from ollama_native.errors import InvalidRequestError

API_KEY = "OLLAMA_NATIVE_API_KEY"
DEFAULT_PARALLEL = 16
MODELS_PER_DEVICE = 3
CACHE_TYPES = ("f16", "q8_0", "q4_0")
PROMPT_CACHE = "OLLAMA_NATIVE_PROMPT_CACHE"
IMAGE_CACHE = "OLLAMA_NATIVE_IMAGE_CACHE"
DEFAULT_IMAGE_CACHE_BYTES = 256_000_000

_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) *(?:([kmgt])(i?))?(?-i:B)?", re.ASCII | re.IGNORECASE)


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


def size_bytes(value: str) -> float | None:
    """Reads sizes such as 500K, 10MB and 1.5GiB. `None` if it is not one."""
    if not (size := _SIZE.fullmatch(value)):
        return None
    number, prefix, binary = size.groups()
    return float(number) * (1024.0 if binary else 1000.0) ** (" kmgt".index(prefix.lower()) if prefix else 0)


def models_dir() -> Path:
    return Path(os.path.expanduser(text("OLLAMA_MODELS") or "~/.ollama/models"))


def cache_dir() -> Path:
    """For what cannot be written to the store."""
    return Path(os.path.expanduser(text("XDG_CACHE_HOME") or "~/.cache"), "ollama-native")


def context_length() -> int:
    """The default `num_ctx`, or 0 if it goes by the memory of the GPUs."""
    return count("OLLAMA_CONTEXT_LENGTH", 0)


def num_parallel(default: int = DEFAULT_PARALLEL) -> int:
    """How many requests one model advances at once."""
    return count("OLLAMA_NUM_PARALLEL", default)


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


def spreads() -> bool:
    """Whether a model that fits on one GPU is still shared out over all."""
    return flag("OLLAMA_SCHED_SPREAD")


def prompt_cache_bytes() -> int:
    """The most that saved prompts may take on the disk, or 0 if none are saved. An unreadable size is an error."""
    return _cache_bytes(PROMPT_CACHE, 0)


def image_cache_bytes() -> int:
    """The most that one model keeps of encoded images. An unreadable size is an error."""
    return _cache_bytes(IMAGE_CACHE, DEFAULT_IMAGE_CACHE_BYTES)


def _cache_bytes(name: str, default: int) -> int:
    if not (value := text(name)):
        return default
    if (size := size_bytes(value) if flag(name) else 0) is None or 0 < size < 1000:
        raise InvalidRequestError(f"{name} is {value!r:.40}; give a size, as in 500MB or 8GiB, or 0 for none")
    return int(size)


def prompt_cache_dir() -> Path | None:
    """`None` is the store's own folder."""
    value = text("OLLAMA_NATIVE_PROMPT_CACHE_DIR")
    return Path(os.path.abspath(os.path.expanduser(value))) if value else None


def debug() -> bool:
    return flag("OLLAMA_DEBUG")


def api_key() -> str:
    """Empty if there is none. One that no header could carry is an error, which does not quote it."""
    if not re.fullmatch("[!-~]*", key := text(API_KEY)):
        raise InvalidRequestError(f"{API_KEY} may hold only ASCII letters, digits and punctuation, and no space")
    return key


def origins() -> list[str]:
    """Web origins that may call the server, beside the local ones. `*` stands for any text."""
    return [origin.strip() for origin in text("OLLAMA_ORIGINS").split(",") if origin.strip()]
