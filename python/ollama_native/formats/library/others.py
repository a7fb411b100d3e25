"""The families that need only a few new names."""

import base64

from ollama_native.formats.library.view import View

_END_OF_TEXT, _END_OF_TURN = 128_001, 128_009
_MISTRAL_KEYS = {
    "rope.scaling.beta_fast": "rope.scaling.yarn_beta_fast",
    "rope.scaling.beta_slow": "rope.scaling.yarn_beta_slow",
    "rope.scaling.mscale_all_dim": "rope.scaling.yarn_log_multiplier",
    "rope.scaling_beta": "attention.temperature_scale",
}


def drop_blank_scaling(view: View) -> None:
    """Ollama writes these even for a checkpoint that has none. llama.cpp refuses such a type, and would use a 0."""
    if view.get("rope.scaling.type") in ("", "default"):
        view.drop("rope.scaling.type")
        view.drop("rope.scaling.factor")
    for key in "rope.scaling.beta_fast", "rope.scaling.beta_slow":
        if view.get(key) == 0:
            view.drop(key)


def llama3(view: View) -> None:
    tokens, end = "tokenizer.ggml.tokens", "tokenizer.ggml.eos_token_id"
    if view.get("tokenizer.ggml.pre") not in (None, "", "default") and view.get(end) != _END_OF_TEXT:
        return
    if view.metadata.length(tokens) <= _END_OF_TURN or view.metadata.item(tokens, _END_OF_TURN) != "<|eot_id|>":
        return
    view.add_pre_tokenizer("llama-bpe")
    if view.get("tokenizer.ggml.add_eos_token"):
        return  # An embedding model, whose vectors are read at that very token.
    for key in end, "tokenizer.ggml.eot_token_id":
        if view.get(key) in (None, _END_OF_TEXT):
            view.set(key, _END_OF_TURN)


def llama4(view: View) -> None:
    view.add_pre_tokenizer("llama4")


def mistral3(view: View) -> None:
    for old, new in _MISTRAL_KEYS.items():
        view.move(old, new)
    if view.is_translated:
        view.add_pre_tokenizer("tekken")


def olmo3(view: View) -> None:
    view.become("olmo2")
    view.add_pre_tokenizer("dbrx")


def lfm2(view: View) -> None:
    if "output_norm.weight" in view.tensors and "token_embd_norm.weight" not in view.tensors:
        view.rename({"output_norm.weight": "token_embd_norm.weight"})
        view.set("tokenizer.ggml.pre", "lfm2")
        view.set("feed_forward_length", view.size("blk.0.ffn_gate.weight", 1))


def laguna(view: View) -> None:
    view.rename({"attn_g.weight": "attn_gate.weight"})
    view.add_pre_tokenizer("laguna")
    for key in "dimension_count", "freq_base":
        view.move(f"rope.swa.{key}", f"rope.{key}_swa")


def nemotron(view: View) -> None:
    if view.architecture == "nemotron_h_omni":
        view.become("nemotron_h_moe" if view.get("expert_count") else "nemotron_h")
    view.add_pre_tokenizer("tekken")
    if names := view.find(".ffn_latent_in.weight"):
        view.add("moe_latent_size", view.size(names[0], 1))
        view.rename({"ffn_latent_in.weight": "ffn_latent_down.weight", "ffn_latent_out.weight": "ffn_latent_up.weight"})


def arctic_embed(view: View) -> None:
    """Its table for normalising text is base64, with each character a string of its own."""
    key = "tokenizer.ggml.precompiled_charsmap"
    if view.metadata.length(key) and isinstance(view.metadata.item(key, 0), str):
        try:
            view.set(key, base64.b64decode("".join(view.get(key)), validate=True))
        except ValueError:
            raise view.error(f"{key} in its metadata is not base64") from None
