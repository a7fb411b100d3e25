"""Environment variables, read at each use and as leniently as Ollama reads them."""

import os
from pathlib import Path

DEFAULT_CONTEXT_LENGTH = 4096
DEFAULT_PARALLEL = 16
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
    return count("OLLAMA_CONTEXT_LENGTH", DEFAULT_CONTEXT_LENGTH)


def num_parallel(default: int = DEFAULT_PARALLEL) -> int:
    """How many requests one model advances at once."""
    return count("OLLAMA_NUM_PARALLEL", default)


def debug() -> bool:
    return flag("OLLAMA_DEBUG")


def origins() -> list[str]:
    """Web origins that may call the server, beside the local ones. `*` stands for any text."""
    return [origin.strip() for origin in text("OLLAMA_ORIGINS").split(",") if origin.strip()]


def max_body_bytes() -> int:
    return count("OLLAMA_NATIVE_MAX_BODY", DEFAULT_MAX_BODY_BYTES)
