"""Everything about one model, in the shape of `/api/show`."""

import base64
import math
from collections.abc import Mapping
from typing import Any

from ollama_native.chat.capabilities import BARE_TEMPLATE, uses_jinja
from ollama_native.chat.gotemplate.printf import sprintf
from ollama_native.request import Message, Preset
from ollama_native.store import manifest as media
from ollama_native.store import modelfile
from ollama_native.store.contents import Contents
from ollama_native.store.store import Store, StoredModel, reading
from ollama_native.store.summary import Summary

_HIDDEN_KEYS = ("general.name", "tokenizer.chat_template")
_CHECKPOINT_KEYS = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "block_count": "num_hidden_layers",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "vocab_size": "vocab_size",
}


def show(
    store: Store, name: str, *, verbose: bool = False, system: str = "", options: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """`verbose` adds the arrays of the metadata. `system` and `options` override the model's in this answer alone."""
    store.read(name)
    model = store.describe(name)
    contents = model.contents
    with reading(name):
        layers = contents.layers(media.MODEL)
        parts = [Summary.of(store, layer, arrays=verbose) for layer in layers]
        projectors = [Summary.of(store, layer, arrays=verbose) for layer in contents.layers(media.PROJECTOR)]
        system = system or contents.system
        body = {
            "license": "\n".join(contents.texts(media.LICENSE)),
            "modelfile": _modelfile(model, system, options or {}),
            "parameters": _parameter_lines(contents.parameters),
            "template": _template(contents, parts[0].jinja if parts else ""),
            "system": system,
            "details": _details(model, layers[0].parent, parts[0]) if parts else model.details,
            "messages": list(map(_message, contents.messages)),
            **contents.remote,
            "model_info": _gguf_info(parts, _HIDDEN_KEYS) if parts else _stated_info(contents),
            "projector_info": _gguf_info(projectors[:1]) if projectors else None,
            "tensors": [tensor for part in parts for tensor in part.tensors],
            "capabilities": list(model.capabilities),
            "modified_at": model.modified_at.isoformat(),
            "requires": contents.setting("requires"),
        }
    return {key: value for key, value in body.items() if value or key == "model_info"}


def _message(message: Message) -> dict[str, Any]:
    """Ollama leaves the images out, so a chat that is loaded and saved again loses them."""
    images = [base64.b64encode(image).decode() for image in message.images]
    return {"role": message.role, "content": message.content} | ({"images": images} if images else {})


def _modelfile(model: StoredModel, system: str, options: Mapping[str, Any]) -> str:
    contents = model.contents
    weights, drafts = contents.paths(media.MODEL), contents.paths(media.DRAFT)
    source, *more = [*map(str, weights or [model.name]), *map(str, contents.paths(media.PROJECTOR))]
    recipe = modelfile.Modelfile(
        source,
        more_sources=more,
        adapters=list(map(str, contents.paths(media.ADAPTER))),
        draft=str(drafts[0]) if drafts else "",
        template=contents.template or None,
        system=system or None,
        parameters={**contents.parameters, **options},
        messages=list(contents.messages),
        licenses=contents.texts(media.LICENSE),
        renderer=contents.setting("renderer"),
        parser=contents.setting("parser"),
        requires=contents.setting("requires"),
    )
    return modelfile.render(recipe, model.name if weights else "")


def _parameter_lines(parameters: Mapping[str, Any]) -> str:
    return "\n".join(
        f"{key:<30} {sprintf('%#v', float(item) if type(item) is int and abs(item) < 1e300 else item)}"
        for key, value in parameters.items()
        for item in (value if isinstance(value, list) else [value])
    )


def _template(contents: Contents, jinja: str) -> str:
    preset = Preset(contents.template, parser=contents.setting("parser"))
    if not contents.setting("renderer") and uses_jinja(preset, jinja):
        return jinja
    return preset.template or BARE_TEMPLATE


def _details(model: StoredModel, parent: str, weights: Summary) -> dict[str, Any]:
    stated = model.details["quantization_level"]
    level = weights.file_type if stated in ("", "unknown") else stated
    return model.details | {"parent_model": parent, "quantization_level": level}


def _gguf_info(parts: list[Summary], hidden: tuple[str, ...] = ()) -> dict[str, Any]:
    count = sum(math.prod(tensor["shape"]) for part in parts for tensor in part.tensors)
    metadata = parts[0].metadata | {"general.parameter_count": count}
    return {key: metadata[key] for key in sorted(metadata) if key not in hidden}


def _stated_info(contents: Contents) -> dict[str, Any]:
    """A cloud or MLX model has no GGUF header, but its configs say some of the same."""
    checkpoint: dict[str, Any] = {}
    for layer in contents.layers(media.JSON):
        if layer.name == "config.json":
            checkpoint = contents.store.json_object(layer)
    family = contents.setting("model_family") or checkpoint.get("model_type")
    if not family or not isinstance(family, str):
        return {}
    if isinstance(checkpoint.get("text_config"), dict):
        checkpoint |= checkpoint["text_config"]
    info: dict[str, Any] = {"general.architecture": family, "general.basename": contents.setting("base_name")}
    for key, stored_as in _CHECKPOINT_KEYS.items():
        info[f"{family}.{key}"] = contents.config.get(key) or checkpoint.get(stored_as)
    return {key: value for key, value in info.items() if value and isinstance(value, str | int)}
