"""Translates the text model of a file. llama.cpp's own files share many architectures, so each fix needs its marker."""

from collections.abc import Callable, Sequence

from ollama_native.formats.gguf_file import Header
from ollama_native.formats.library import gemma, glm, gpt_oss, hybrids, others, qwen, rewriting
from ollama_native.formats.library.view import View

_OTHER_TOWERS = ("v.", "mm.", "a.", "s.", "mtp.", "model.vision_tower.")
FAMILIES: dict[str, Callable[[View], None]] = {
    "bert": others.arctic_embed,
    "gemma3": gemma.gemma3,
    "gemma3n": gemma.gemma3n,
    "gemma4": gemma.gemma4,
    "glm4moelite": glm.glm4_moe_lite,
    "gptoss": gpt_oss.gpt_oss,
    "laguna": others.laguna,
    "lfm2": others.lfm2,
    "llama": others.llama3,
    "llama4": others.llama4,
    "mistral3": others.mistral3,
    "nemotron_h_moe": others.nemotron,
    "nemotron_h_omni": others.nemotron,
    "olmo3": others.olmo3,
    "qwen25vl": qwen.qwen25_vl,
    "qwen35": hybrids.delta_hybrid,
    "qwen35moe": hybrids.delta_hybrid,
    "qwen3moe": qwen.experts,
    "qwen3next": hybrids.delta_hybrid,
    "qwen3vl": qwen.qwen3_vl,
    "qwen3vlmoe": qwen.qwen3_vl,
}


def translate(parts: Sequence[Header]) -> View:
    """Reads no tensor. Raises `ModelFileError` if something is missing that the translation needs."""
    view = View(parts)
    if view.has("block_count") and view.get("general.type") != "adapter":
        view.hide(*_OTHER_TOWERS)
        others.drop_blank_scaling(view)
        if family := FAMILIES.get(view.architecture):
            family(view)
        if view.is_translated:
            rewriting.widen_small_tensors(view)
    return view
