"""Stores the model that a Modelfile describes."""

from dataclasses import replace
from typing import Any

from ollama_native import options
from ollama_native.errors import InvalidRequestError
from ollama_native.events import Progress
from ollama_native.formats.gguf_file import read_header
from ollama_native.request import ModelSpec
from ollama_native.store import manifest as media
from ollama_native.store import weights
from ollama_native.store.draft import Draft, Report, drafting, silent
from ollama_native.store.local import Folder, Gguf, find_local
from ollama_native.store.locating import stored_or_pulled
from ollama_native.store.manifest import Layer
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.names import Name
from ollama_native.store.store import Store
from ollama_native.store.weights import Weights

_Base = tuple[list[Layer], dict[str, Any]]
"""The layers and config that a Modelfile adds to."""


def create(
    name: str, modelfile: Modelfile, store: Store, progress: Report | None = None, quantize: str | None = None
) -> ModelSpec:
    """Store the model as `name`, replacing any of that name. A create that fails stores nothing under it."""
    parsed, report = Name.parse(name), progress or silent
    type_name = weights.checked_type(quantize) if quantize else None
    _check_template(modelfile.template)
    for warning in modelfile.warnings:
        report(Progress(f"warning: {warning}"))
    source = find_local(modelfile.source, modelfile.directory, store)
    parent = source or stored_or_pulled(modelfile.source, store, _without_success(report))
    with drafting(store, parsed, report) as draft:
        if isinstance(parent, ModelSpec):
            layers, config = _inherit(draft, parent, type_name)
        else:
            layers, config = _import(draft, parent, type_name)
        layers = _customise(draft, layers, modelfile)
        for layer in layers:
            report(Progress(f"{'using existing' if store.has(layer) else 'creating new'} layer {layer.digest}"))
        spec = draft.commit(parsed, layers, config)
    report(Progress("success"))
    return spec


def _check_template(source: str | None) -> None:
    if source:
        from ollama_native.chat.gotemplate import Template

        try:
            Template(source)
        except InvalidRequestError as error:
            if "{%" not in source:
                raise
            raise InvalidRequestError(f"{error}; TEMPLATE takes a Go template, and this looks like Jinja") from None


def _without_success(report: Report) -> Report:
    """Clients take `success` for the end, but the pull of a base model is only the start."""
    return lambda progress: None if progress.status == "success" else report(progress)


def _import(draft: Draft, source: Gguf | Folder, type_name: str | None) -> _Base:
    if isinstance(source, Gguf):
        imported = Weights(weights.import_gguf(draft, source.parts, type_name))
    else:
        imported = replace(source, type_name=type_name or source.type_name).convert(draft)
    return [imported.layer], imported.config(draft)


def _inherit(draft: Draft, parent: ModelSpec, type_name: str | None) -> _Base:
    _, manifest = draft.store.read(parent.name)
    layers = [replace(layer, parent=parent.name) for layer in manifest.layers]
    config = draft.store.json_object(manifest.config)
    if type_name and type_name != read_header(parent.weights[0]).file_type:
        quantized = Weights(weights.import_gguf(draft, parent.weights, type_name))
        layers = [quantized.layer, *(layer for layer in layers if layer.media_type != media.MODEL)]
        config |= quantized.config(draft)
    return layers, config


def _customise(draft: Draft, layers: list[Layer], modelfile: Modelfile) -> list[Layer]:
    replaced: dict[str, bytes] = {}
    if modelfile.template is not None:
        replaced |= {media.TEMPLATE: modelfile.template.encode(), media.OLD_TEMPLATE: b""}
    if modelfile.system is not None:
        replaced[media.SYSTEM] = modelfile.system.encode()
    if modelfile.messages:
        replaced[media.MESSAGES] = media.compact([{"role": m.role, "content": m.content} for m in modelfile.messages])
    if modelfile.parameters:
        # The stored JSON is merged as it is, so that keys which only Ollama knows survive.
        inherited = [draft.store.json_object(layer) for layer in layers if layer.media_type == media.PARAMS]
        merged = (inherited[-1] if inherited else {}) | options.check(modelfile.parameters, strict=True)
        replaced[media.PARAMS] = media.compact(dict(sorted(merged.items())))
    added = [*replaced.items(), *((media.LICENSE, text.encode()) for text in modelfile.licenses)]
    kept = [layer for layer in layers if layer.media_type not in replaced]
    return kept + [draft.add_bytes(media_type, data) for media_type, data in added if data]
