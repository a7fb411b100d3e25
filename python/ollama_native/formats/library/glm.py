"""GLM-4.7 Flash, which llama.cpp runs as `deepseek2`."""

from ollama_native.formats.gguf_values import SIGMOID_GATING
from ollama_native.formats.library.view import View


def glm4_moe_lite(view: View) -> None:
    view.become("deepseek2")
    view.require_beside({"ffn_gate_inp.weight": "exp_probs_b.bias"})
    view.add("expert_gating_func", SIGMOID_GATING)
    view.set("tokenizer.ggml.pre", "glm4")
    ends = view.counts("tokenizer.ggml.eos_token_ids")[1:]
    for kind, token in zip(("eot", "eom"), ends, strict=False):
        view.add(f"tokenizer.ggml.{kind}_token_id", token)
    if "blk.0.attn_kv_b.weight" in view.tensors:
        # The first converter left this matrix whole. llama.cpp then caches every head, as the lengths already say.
        view.set("attention.head_count_kv", view.count("attention.head_count"))
        return
    # Converters disagree on which keys hold a head's widths and which the latent's, so the tensors decide.
    latent, rotated = view.count("attention.kv_lora_rank"), view.count("rope.dimension_count")
    view.set("attention.key_length_mla", view.size("blk.0.attn_k_b.weight", 0) + rotated)
    view.set("attention.value_length_mla", view.size("blk.0.attn_v_b.weight", 1))
    view.set("attention.key_length", latent + rotated)
    view.set("attention.value_length", latent)
    view.set("attention.head_count_kv", 1)
