"""gpt-oss, as published at first (gate and up in one tensor, and an MXFP4 of Ollama's own) and since."""

from ollama_native.formats.ggml_types import OLLAMAS_MXFP4
from ollama_native.formats.library.rewriting import outputs
from ollama_native.formats.library.view import ATTENTION_BIASES, View

_NAMES = {
    "attn_out.weight": "attn_output.weight",
    "attn_out.bias": "attn_output.bias",
    "attn_sinks": "attn_sinks.weight",
    "ffn_norm.weight": "post_attention_norm.weight",
}


def gpt_oss(view: View) -> None:
    view.become("gpt-oss")
    view.rename(_NAMES)
    view.require_beside(ATTENTION_BIASES)
    for kind, axes in ("weight", 3), ("bias", 2):
        for name in view.find(f"_exps.{kind}"):
            _separate(view, name, axes)
    view.add("expert_feed_forward_length", view.size("blk.0.ffn_gate_exps.weight", 1))
    view.add("rope.scaling.type", "yarn")
    view.add("rope.scaling.yarn_truncate", False)
    view.set("rope.scaling.original_context_length", view.count("rope.scaling.original_context_length", 4096))
    view.set("tokenizer.ggml.pre", "gpt-4o")


def _separate(view: View, name: str, axes: int) -> None:
    tensor, fused = view.tensors[name], "gate_up" in name
    shape = tensor.info.shape
    if len(shape) != axes or 0 in shape or (fused and shape[-2] % 2) or shape[0] % tensor.info.type.block_values:
        raise view.error(f"its tensor {name} has the shape {shape}, which is not that of experts")
    if fused:
        del view.tensors[name]
        for part, side in enumerate(("gate", "up")):
            view.tensors[name.replace("gate_up", side)] = outputs(tensor, part, 2)
    elif tensor.info.type is OLLAMAS_MXFP4:
        view.tensors[name] = outputs(tensor, 0, 1)
