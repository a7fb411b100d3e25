"""Gemma 3, 3n and 4, and EmbeddingGemma, which the library also calls `gemma3`."""

import re
from dataclasses import replace

from ollama_native.formats.gguf_values import BYTE, CONTROL, MEAN, NORMAL, USER_DEFINED
from ollama_native.formats.library.view import View

_EPSILON = "attention.layer_norm_rms_epsilon"
_MARKERS = (
    "mm.tokens_per_image",
    "rope.global.freq_base",
    "rope.local.freq_base",
    "tokenizer.ggml.add_padding_token",
    "tokenizer.ggml.add_unknown_token",
)
_SCALED_CONTEXT = 131_072
_GEMMA_2_CAP = 30
_EMBEDDINGS = "token_embd.weight"
_ADDED = re.compile(rb"</?\w+>|\n\n+")
_BYTES = re.compile(rb"<0x[0-9A-F]{2}>")
_MARKS = (b"<start_of_", b"<end_of_")


def gemma3(view: View) -> None:
    if "dense.0.weight" in view.tensors:
        _embedding_gemma(view)
    elif view.is_translated or view.has(*_MARKERS) or not view.has(_EPSILON):
        # The first converter wrote this where the checkpoint had no cap.
        if view.has("rope.global.freq_base") and view.get("final_logit_softcapping") == _GEMMA_2_CAP:
            view.drop("final_logit_softcapping")
        if view.count("context_length") >= _SCALED_CONTEXT:
            view.add("rope.scaling.type", "linear")
            view.add("rope.scaling.factor", 8.0)
    else:
        return
    view.move("rope.global.freq_base", "rope.freq_base")
    view.move("rope.local.freq_base", "rope.freq_base_swa")
    view.add("rope.freq_base", 1e6)
    view.add("rope.freq_base_swa", 1e4)
    view.add(_EPSILON, 1e-6)
    _fit_tokenizer(view)


def _embedding_gemma(view: View) -> None:
    view.become("gemma-embedding")
    view.rename(
        {"dense.0.weight": "dense_2.weight", "dense.1.weight": "dense_3.weight", "norm.weight": "output_norm.weight"}
    )
    for layer in "dense_2", "dense_3":
        view.set(f"{layer}_feat_in", view.size(f"{layer}.weight", 0))
        view.set(f"{layer}_feat_out", view.size(f"{layer}.weight", 1))
    view.set("attention.causal", False)
    view.add("pooling_type", MEAN)
    pattern = view.get("attention.sliding_window_pattern")
    if not isinstance(pattern, list) or sum(isinstance(slides, bool) for slides in pattern) != view.count(
        "block_count"
    ):
        view.drop("attention.sliding_window_pattern")


def gemma3n(view: View) -> None:
    per_layer = "per_layer_token_embd.weight"
    if per_layer not in view.tensors or (rows := view.size(per_layer, 1)) >= view.size(_EMBEDDINGS, 1):
        return
    # The rows beyond stand for images and sound.
    embeddings = view.tensor(_EMBEDDINGS)
    view.tensors[_EMBEDDINGS] = replace(
        embeddings, info=replace(embeddings.info, shape=(embeddings.info.shape[0], rows))
    )
    view.set("tokenizer.ggml.model", "llama")
    _fit_tokenizer(view)


def _fit_tokenizer(view: View) -> None:
    view.cut_vocabulary(view.size(_EMBEDDINGS, 1))
    # llama.cpp would put a space at the start and after every special token.
    view.add("tokenizer.ggml.add_space_prefix", False)
    if view.get("tokenizer.ggml.model") == "llama":
        view.retype_tokens(_ADDED, _kind)


def _kind(text: bytes, stated: int) -> int:
    """Ollama calls added tokens normal. No merges lead to most, so even the mark of an image would be spelt out."""
    if _BYTES.fullmatch(text):
        return BYTE
    if text.startswith(b"<unused"):
        # There are thousands, and llama.cpp would search each prompt for each.
        return NORMAL if stated == USER_DEFINED else stated
    if stated != NORMAL:
        return stated
    return CONTROL if text.startswith(_MARKS) else USER_DEFINED


def gemma4(view: View) -> None:
    if view.get("tokenizer.ggml.model") == "llama":
        view.set("tokenizer.ggml.model", "gemma4")
        view.retype_tokens(_BYTES, _kind)
    view.rename({"ffn_gate_inp.per_expert_scale": "ffn_down_exps.scale"})
