"""Makes the layers that hold text, and the part of the config that a recipe sets."""

import base64
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ollama_native import options
from ollama_native.errors import InvalidRequestError
from ollama_native.request import Message
from ollama_native.store import manifest as media
from ollama_native.store import stand_in, weights
from ollama_native.store.contents import merged_parameters
from ollama_native.store.draft import Draft
from ollama_native.store.importing import Assembly
from ollama_native.store.recipe import Recipe, checked_version

_INFO: Mapping[str, tuple[str, type, str]] = {
    "capabilities": ("capabilities", list, "a list of strings"),
    "model_family": ("model_family", str, "a string"),
    "base_name": ("base_name", str, "a string"),
    "quantization_level": ("file_type", str, "a string"),
    "parameter_size": ("model_type", str, "a string"),
    "context_length": ("context_length", int, "a whole number"),
    "embedding_length": ("embedding_length", int, "a whole number"),
}
"""For each key of `info`: the config's key, and the type of the value."""


def checked(recipe: Recipe) -> Recipe:
    """With each value in its proper form, so that a mistake shows before any weights are read."""
    _check_template(recipe.template)
    # Keys that only Ollama knows are stored as they are.
    parameters = {key: value for key, value in recipe.parameters.items() if key not in options.DEFAULTS}
    recipe = replace(
        recipe,
        parameters=parameters | options.check(recipe.parameters),
        requires=recipe.requires and checked_version(recipe.requires),
        quantize=recipe.quantize and weights.checked_type(recipe.quantize),
        draft_quantize=recipe.draft_quantize and weights.checked_type(recipe.draft_quantize),
    )
    _config(recipe)
    for key in "template", "system", "licenses", "parameters", "messages", "renderer", "parser", "info":
        try:
            json.dumps(getattr(recipe, key), allow_nan=False, ensure_ascii=False, default=message_json).encode()
        except (TypeError, ValueError) as error:
            raise InvalidRequestError(f"{key} cannot be stored: {error}") from None
    return recipe


def customise(draft: Draft, model: Assembly, recipe: Recipe) -> None:
    def put(media_type: str, data: bytes) -> None:
        model.put(media_type, *([draft.add_bytes(media_type, data)] if data else []))

    model.config |= _config(recipe)
    if recipe.template is not None:
        model.put(media.OLD_TEMPLATE)
        put(media.TEMPLATE, recipe.template.encode())
    _settle_stand_in(draft, model)
    if recipe.system is not None:
        put(media.SYSTEM, recipe.system.encode())
    if recipe.messages:
        put(media.MESSAGES, media.compact([message_json(message) for message in recipe.messages]))
    if recipe.parameters:
        merged = merged_parameters(map(draft.path_of, model.of_type(media.PARAMS))) | dict(recipe.parameters)
        put(media.PARAMS, media.compact(dict(sorted(merged.items()))))
    for text in filter(None, recipe.licenses):
        layer = draft.add_bytes(media.LICENSE, text.encode())
        if layer.digest not in [known.digest for known in model.of_type(media.LICENSE)]:
            model.layers.append(layer)


def _settle_stand_in(draft: Draft, model: Assembly) -> None:
    """A model gets one if Ollama would have nothing else to format its chats with."""
    templates = model.of_type(media.TEMPLATE) + model.of_type(media.OLD_TEMPLATE)
    if model.config.get("renderer"):
        texts = {layer: draft.path_of(layer).read_bytes().decode(errors="replace") for layer in templates}
        model.layers = [layer for layer in model.layers if not stand_in.is_stand_in(texts.get(layer, ""))]
    elif not templates:
        model.layers += weights.stand_in_layers(draft, model.of_type(media.MODEL)[0])


def _check_template(source: str | None) -> None:
    if source:
        from ollama_native.chat.gotemplate import Template

        try:
            Template(source)
        except InvalidRequestError as error:
            if "{%" not in source:
                raise
            raise InvalidRequestError(f"{error}; TEMPLATE takes a Go template, and this looks like Jinja") from None


def _config(recipe: Recipe) -> dict[str, Any]:
    config: dict[str, Any] = {"renderer": recipe.renderer, "parser": recipe.parser, "requires": recipe.requires}
    for name, (key, kind, expected) in _INFO.items():
        value = recipe.info.get(name)
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        if value is not None and not _is_info_value(value, kind):
            raise InvalidRequestError(f"info.{name} must be {expected}, not {value!r:.60}")
        config[key] = value
    if config["model_family"]:
        config["model_families"] = [config["model_family"]]
    return {key: value for key, value in config.items() if value}


def _is_info_value(value: object, kind: type) -> bool:
    if isinstance(value, list) and not all(isinstance(item, str) for item in value):
        return False
    if isinstance(value, int) and not 0 <= value < 2**63:
        return False
    return type(value) is kind


def message_json(message: object) -> dict[str, Any]:
    if not isinstance(message, Message):
        raise TypeError(f"{message!r:.60} is not a JSON value")
    calls = [
        ({"id": call.id} if call.id else {}) | {"function": {"name": call.name, "arguments": dict(call.arguments)}}
        for call in message.tool_calls
    ]
    optional = {
        "thinking": message.thinking,
        "images": [base64.b64encode(image).decode() for image in message.images],
        "tool_calls": calls,
        "tool_name": message.tool_name,
        "tool_call_id": message.tool_call_id,
    }
    return {"role": message.role, "content": message.content} | {key: value for key, value in optional.items() if value}
