"""What `show` prints."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from ollama_native.cli.connection import Connection
from ollama_native.cli.listing import aligned
from ollama_native.cli.terminal import print_model_text
from ollama_native.client.transport import Json
from ollama_native.printable import harmless
from ollama_native.wire import units

_Rows = Sequence[Sequence[str]]
_EXCERPT_LINES = 2
_ARRAY_COLUMNS = 10


def print_model(name: str, part: str | None = None, *, verbose: bool) -> None:
    with Connection.find() as connection:
        model = connection.transport.call("show", {"model": name, "verbose": verbose and part is None})
    if part is None:
        print_model_text(summary(model, verbose=verbose))
    else:
        # As with Ollama, a file that these are sent to holds them exactly.
        is_exact = part in ("system", "template") and not sys.stdout.isatty()
        print_model_text(model.get(part, ""), end="" if is_exact else "\n")


def summary(model: Json, *, verbose: bool = False) -> str:
    sections: dict[str, _Rows] = {
        "Model": _model_rows(model),
        "Capabilities": [[capability] for capability in model.get("capabilities") or ()],
        "Projector": _projector_rows(model.get("projector_info") or {}),
        "Parameters": [line.partition(" ")[::2] for line in model.get("parameters", "").splitlines()],
        "Metadata": [(key, _value(value)) for key, value in sorted(_info(model).items())] if verbose else [],
        "Tensors": [_tensor_row(tensor) for tensor in model.get("tensors") or ()] if verbose else [],
        "System": _excerpt(model.get("system", "")),
        "License": _excerpt(model.get("license", "")),
    }
    return "\n".join(line for title, rows in sections.items() if rows for line in _section(title, rows))


def _section(title: str, rows: _Rows) -> Iterator[str]:
    yield f"  {title}"
    yield from (f"    {line}" for line in aligned([[cell.strip() for cell in row] for row in rows]))
    yield ""


def _info(model: Json) -> Json:
    return model.get("model_info") or {}


def _model_rows(model: Json) -> _Rows:
    info, details = _info(model), model.get("details") or {}
    architecture = info.get("general.architecture") or details.get("family")
    return _known(
        ("Remote model", model.get("remote_model")),
        ("Remote URL", model.get("remote_host")),
        ("architecture", architecture),
        ("parameters", details.get("parameter_size") or _parameters(info)),
        ("context length", info.get(f"{architecture}.context_length")),
        ("embedding length", info.get(f"{architecture}.embedding_length")),
        ("quantization", details.get("quantization_level")),
        ("requires", model.get("requires")),
    )


def _projector_rows(info: Json) -> _Rows:
    architecture = info.get("general.architecture")
    return _known(
        ("architecture", architecture),
        ("parameters", _parameters(info)),
        ("embedding length", info.get(f"{architecture}.vision.embedding_length")),
        ("dimensions", info.get(f"{architecture}.vision.projection_dim")),
    )


def _parameters(info: Json) -> str | None:
    count = info.get("general.parameter_count")
    return units.count(count) if count else None


def _known(*rows: tuple[str, object]) -> _Rows:
    return [(label, _value(value)) for label, value in rows if value]


def _tensor_row(tensor: Json) -> tuple[str, str, str]:
    return tensor["name"], tensor["type"], f"[{' '.join(map(str, tensor['shape']))}]"


def _excerpt(text: str) -> _Rows:
    lines = [[line] for line in text.splitlines() if line.strip()]
    return [*lines[:_EXCERPT_LINES], ["..."]] if len(lines) > _EXCERPT_LINES else lines


def _value(value: Any) -> str:
    if isinstance(value, list):
        return _array(value)
    if isinstance(value, bool):
        return str(value).lower()
    text = f"{value:g}" if isinstance(value, float) else "" if value is None else str(value)
    return harmless(" ".join(text.splitlines()))


def _array(items: list[Any]) -> str:
    shown: list[str] = []
    for item in items:
        if shown and len(", ".join([*shown, _value(item)])) >= _ARRAY_COLUMNS:
            return f"[{' '.join(shown)} ...+{len(items) - len(shown)} more]"
        shown.append(_value(item))
    return f"[{' '.join(shown)}]"
