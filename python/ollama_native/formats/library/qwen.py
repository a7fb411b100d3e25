"""Qwen2.5-VL, Qwen3-VL and Qwen3-MoE."""

from ollama_native.formats.library.view import ATTENTION_BIASES, View

_SECTIONS = "rope.dimension_sections"


def qwen25_vl(view: View) -> None:
    view.become("qwen2vl")
    view.require_beside(ATTENTION_BIASES)
    set_sections(view, [16, 24, 24])
    view.add_pre_tokenizer("qwen2")


def qwen3_vl(view: View) -> None:
    if view.has(_SECTIONS) and not view.is_translated:
        return
    # The files do not say. Every published model splits its 64 pairs as 24, 20 and 20.
    pairs = view.count("attention.key_length") // 2
    side = pairs * 20 // 64
    set_sections(view, [pairs - 2 * side, side, side])
    view.add("n_deepstack_layers", len(view.counts("vision.deepstack_visual_indexes")))
    view.add_pre_tokenizer("qwen2")
    experts(view)


def experts(view: View) -> None:
    """Without this width llama.cpp guesses it from that of a dense layer, which these models do not have."""
    if names := view.find(".ffn_down_exps.weight"):
        view.add("expert_feed_forward_length", view.size(names[0], 0))


def set_sections(view: View, usual: list[int]) -> None:
    """How many of a head's rotated pairs follow time, height and width. llama.cpp wants a fourth number."""
    stated = view.counts(_SECTIONS) or view.counts("rope.mrope_section") or view.counts("mrope_sections")
    view.set(_SECTIONS, [*(stated or usual), 0, 0, 0][:4])
