"""What a stored model is made for, by Ollama's rules and in its order."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress

from ollama_native import settings
from ollama_native.errors import Error
from ollama_native.formats.purpose import purpose
from ollama_native.request import Preset
from ollama_native.store import derived
from ollama_native.store import manifest as media
from ollama_native.store.contents import Contents, strings
from ollama_native.store.summary import Summary

_TOOL_PARSERS = ("functiongemma", "gemma4-no-thinking", "glm-ocr", "lfm2", "ministral", "olmo3", "qwen3", "qwen3-coder",
                 "qwen3-vl-instruct")  # fmt: skip
_TOOL_AND_THINKING_PARSERS = ("cogito", "cohere", "deepseek3", "gemma4", "glimmer", "glm-4.6", "glm-4.7", "harmony",
                              "laguna", "lfm2-thinking", "nemotron-3-nano", "nemotron-3.5-nano", "ornith",
                              "poolside-v1", "qwen3-thinking", "qwen3-vl-thinking", "qwen3.5")  # fmt: skip
PARSER_GRANTS = {
    **dict.fromkeys(_TOOL_PARSERS, ("tools",)),
    **dict.fromkeys(_TOOL_AND_THINKING_PARSERS, ("tools", "thinking")),
    "olmo3-think": ("thinking",),
}


def capabilities(contents: Contents, weights: Summary | None) -> tuple[str, ...]:
    found = [
        *strings(contents.config.get("capabilities")),
        *(_of_weights(weights) if weights else ()),
        *_of_projectors(contents),
        *_of_templates(contents, weights),
        *PARSER_GRANTS.get(contents.setting("parser"), ()),
        *(["thinking"] if contents.setting("model_family") in ("gptoss", "gpt-oss") else ()),
    ]
    return tuple(dict.fromkeys(found))


def _of_weights(weights: Summary) -> Iterator[str]:
    embeds = purpose(weights.metadata, (tensor["name"] for tensor in weights.tensors)).embeds
    yield "embedding" if embeds else "completion"
    yield from (sense for sense in ("vision", "audio") if weights.own(f"{sense}.block_count") is not None)


def _of_projectors(contents: Contents) -> Iterator[str]:
    for layer in contents.manifest.of_type(media.PROJECTOR):
        yield "vision"
        with suppress(Error):
            if Summary.of(contents.store, layer).own("has_audio_encoder"):
                yield "audio"


def _of_templates(contents: Contents, weights: Summary | None) -> list[str]:
    """Remembered, since parsing every model's template would take longer than all the rest of a list."""
    # Beside a renderer, its parser alone says what the model can do.
    jinja = weights.jinja if weights and not contents.setting("renderer") else ""
    facts = contents.template, jinja, contents.setting("parser")
    key = hashlib.sha256(repr((facts, settings.text("OLLAMA_GO_TEMPLATE"))).encode()).hexdigest()[:16]
    return list(derived.remembered(contents.store, contents.manifest.config, f"grants2-{key}", _grants, *facts))


def _grants(template: str, jinja: str, parser: str) -> tuple[str, ...]:
    from ollama_native.chat.capabilities import template_capabilities

    return template_capabilities(Preset(template, parser=parser), jinja)
