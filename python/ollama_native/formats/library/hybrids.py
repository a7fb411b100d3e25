"""Qwen3-Next and Qwen3.5, in which most layers are recurrent."""

from ollama_native.formats.gguf_values import MOST_LAYERS
from ollama_native.formats.library import qwen
from ollama_native.formats.library.view import View

_HEADS, _RECURRENT = "attention.head_count_kv", "attention.recurrent_layers"
_MARKERS = ("vision.block_count", "image_token_id", "ssm.v_head_reordered", "rope.mrope_interleaved")
_USUAL_INTERVAL = 4
_DELTA_NET = ("ssm_conv1d.weight", "ssm_dt.bias", "ssm_a", "ssm_norm.weight", "ssm_out.weight")


def delta_hybrid(view: View) -> None:
    # Ollama's converter has also written Qwen3-Next under Qwen3.5's name.
    if view.find(".ssm_ba.weight") and view.architecture != "qwen3next":
        view.become("qwen3next")
        view.set("tokenizer.ggml.pre", "qwen2")
    view.rename({"ssm_dt": "ssm_dt.bias"})
    recurrent = _recurrent_layers(view)
    if view.is_translated or view.has(*_MARKERS) or isinstance(view.get(_HEADS), list):
        _translate(view, recurrent)
    _check_tensors(view, recurrent)


def _recurrent_layers(view: View) -> list[bool]:
    layers = view.count("block_count")
    if layers > MOST_LAYERS:
        raise view.error(f"it claims {layers:,} layers")
    # Layers that predict further tokens come last, and are not run.
    trunk = layers - view.count("nextn_predict_layers", 0)
    stated = [bool(flag) for flag in view.counts(_RECURRENT)] if isinstance(view.get(_RECURRENT), list) else []
    heads = view.counts(_HEADS) if isinstance(view.get(_HEADS), list) else []
    if stated or 0 in heads:
        flags = stated or [count == 0 for count in heads]
        if len(flags) < trunk:
            raise view.error(f"its metadata gives the kind of only {len(flags)} of its {trunk} layers")
    else:
        interval = view.count("full_attention_interval", _USUAL_INTERVAL)
        flags = [(layer + 1) % interval != 0 for layer in range(trunk)]
    return [layer < trunk and flags[layer] for layer in range(layers)]


def _translate(view: View, recurrent: list[bool]) -> None:
    view.set(_RECURRENT, [int(flag) for flag in recurrent])
    if isinstance(view.get(_HEADS), list):
        if not any(view.counts(_HEADS)):
            raise view.error(f"{_HEADS} in its metadata gives no layer an attention head")
        view.set(_HEADS, max(view.counts(_HEADS)))
    if view.architecture == "qwen3next":
        view.add_pre_tokenizer("qwen2")
        return
    view.add_pre_tokenizer("qwen35")
    qwen.set_sections(view, [11, 11, 10])
    if view.get("ssm.v_head_reordered") is False and view.get("ssm.group_count") != view.get("ssm.time_step_rank"):
        raise view.error("its value heads are in the checkpoint's order, which llama.cpp would misread")


def _check_tensors(view: View, recurrent: list[bool]) -> None:
    """llama.cpp takes a delta net's inputs for optional, and then ends the process without them."""
    gates = ("ssm_ba.weight",) if view.architecture == "qwen3next" else ("ssm_beta.weight", "ssm_alpha.weight")
    for layer in (layer for layer, flag in enumerate(recurrent) if flag):
        fused = view.architecture == "qwen3next" and f"blk.{layer}.ssm_in.weight" in view.tensors
        for name in (*(() if fused else ("attn_qkv.weight", "attn_gate.weight")), *gates, *_DELTA_NET):
            view.tensor(f"blk.{layer}.{name}")
