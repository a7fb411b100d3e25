"""Turns a Modelfile into uploads and a body for `/api/create`, for a server that cannot see this machine's files."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ollama_native import refusals
from ollama_native.events import Report
from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.gguf_file import read_parts
from ollama_native.store.customising import message_json
from ollama_native.store.digests import digests
from ollama_native.store.inputs import Source, local_inputs
from ollama_native.store.local import Gguf
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.reporting import silent
from ollama_native.store.store import Store


def request_body(
    modelfile: Modelfile, send_blob: Callable[[Path, str], None], progress: Report | None = None
) -> dict[str, Any]:
    """The body without "model". `send_blob(path, digest)` is called once for each file, after all were checked."""
    report = progress or silent
    modelfile.report_warnings(report)
    inputs = local_inputs(modelfile, Store())
    body = _text_fields(modelfile) | {"from": inputs.base}
    groups = {}
    for key, type_key, sources in (
        ("files", "quantize", inputs.sources),
        ("draft_files", "draft_quantize", [inputs.draft]),
    ):
        groups[key], body[type_key] = _files(filter(None, sources))
    adapter = inputs.adapter
    groups["adapters"] = dict(adapter.files) if isinstance(adapter, Checkpoint) else _files(filter(None, [adapter]))[0]
    hashed = digests({path for files in groups.values() for path in files.values()}, report)
    for digest, path in {digest: path for path, digest in hashed.items()}.items():
        send_blob(path, digest)
    body |= {key: {name: hashed[path] for name, path in files.items()} for key, files in groups.items()}
    return {key: value for key, value in body.items() if value}


def _text_fields(modelfile: Modelfile) -> dict[str, Any]:
    texts = {"template": modelfile.template, "system": modelfile.system}
    return texts | {
        "without": [key for key, text in texts.items() if text == ""],  # On the wire, "" keeps the base's text.
        "license": modelfile.licenses,
        "parameters": {key: list(v) if isinstance(v, tuple) else v for key, v in modelfile.parameters.items()},
        "messages": list(map(message_json, modelfile.messages)),
        "renderer": modelfile.renderer,
        "parser": modelfile.parser,
        "requires": modelfile.requires,
    }


def _files(sources: Iterable[Source]) -> tuple[dict[str, Path], str | None]:
    """The files by name, and the type that a create without a server would give a checkpoint among them."""
    files: dict[str, Path] = {}
    type_name = None
    for source in sources:
        if isinstance(source, Gguf):
            refusals.check_architecture(read_parts(source.parts)[0].architecture)
            files |= {f"{len(files)}-{path.name}" if path.name in files else path.name: path for path in source.parts}
        else:
            from ollama_native.formats.converters import converter_for

            checkpoint = source.checkpoint
            converter = converter_for(checkpoint)
            shards, type_name = converter.shards(checkpoint.files), source.type_name or converter.default_type
            converter.check_type(type_name)
            files |= {name: path for name, path in checkpoint.files.items() if name in shards or not _is_weights(name)}
    return files, type_name


def _is_weights(name: str) -> bool:
    return name.endswith(".safetensors") and "/" not in name
