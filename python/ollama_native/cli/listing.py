"""The tables that `list` and `ps` print."""

import re
import time
from collections.abc import Sequence
from datetime import datetime

from ollama_native.cli.connection import Connection
from ollama_native.client.transport import Json
from ollama_native.printable import harmless
from ollama_native.wire import units

_FOREVER_S = 20 * 365 * 86400


def print_stored(prefix: str = "") -> None:
    rows = [(*_identity(model), units.age(_age_s(model["modified_at"]))) for model in _models("tags", prefix)]
    print(*aligned([("NAME", "ID", "SIZE", "MODIFIED"), *rows]), sep="\n", flush=True)


def print_running(prefix: str = "") -> None:
    rows = [
        (*_identity(model), processor(model), str(model.get("context_length", 0)), until(model["expires_at"]))
        for model in _models("ps", prefix)
    ]
    print(*aligned([("NAME", "ID", "SIZE", "PROCESSOR", "CONTEXT", "UNTIL"), *rows]), sep="\n", flush=True)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[harmless(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["    ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def processor(model: Json) -> str:
    size, on_gpu = model["size"], model.get("size_vram", 0)
    if on_gpu == 0:
        return "100% CPU"
    if on_gpu >= size:
        return "100% GPU" if on_gpu == size else "Unknown"
    cpu_percent = round(100 * (size - on_gpu) / size)
    return f"{cpu_percent}%/{100 - cpu_percent}% CPU/GPU"


def until(expires_at: str) -> str:
    age_s = _age_s(expires_at)
    return "Stopping..." if age_s > 0 else "Forever" if -age_s > _FOREVER_S else units.age(age_s)


def _models(route: str, prefix: str) -> list[Json]:
    with Connection.find() as connection:
        return [model for model in connection.models(route) if model["name"].lower().startswith(prefix.lower())]


def _identity(model: Json) -> tuple[str, str, str]:
    return model["name"], model["digest"][:12], "-" if model.get("remote_model") else units.size(model["size"])


def _age_s(timestamp: str) -> float:
    # Python 3.10 reads neither "Z" nor any number of decimals but three and six.
    plain = re.sub(r"\.(\d+)", lambda decimals: f".{decimals[1]:0<6.6}", timestamp).replace("Z", "+00:00")
    return time.time() - datetime.fromisoformat(plain).timestamp()
