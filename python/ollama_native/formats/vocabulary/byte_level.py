"""Byte-level BPE, as in GPT-2, Llama 3 and Qwen."""

from collections.abc import Mapping
from typing import Any

from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.vocabulary.tokenizer import Tokenizer

_DIGITS = r"\p{N}"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_LLAMA3 = _WORDS + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES
QWEN2 = _WORDS + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = (rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+", rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*")
_TEKKEN = "|".join(_CASED_WORDS) + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACES
_QWEN35 = QWEN2.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
_O200K = (
    "".join(rf"{word}(?i:'s|'t|'re|'ve|'m|'ll|'d)?|" for word in _CASED_WORDS)
    + r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|"
    + _SPACES
)

_PRE_TOKENIZERS = {
    ((_GPT2,), False): "gpt-2",
    ((_DIGITS, _GPT2), False): "smollm",
    ((_LLAMA3,), True): "llama-bpe",
    ((_LLAMA3,), False): "smaug-bpe",
    ((QWEN2,), False): "qwen2",
    ((_QWEN35,), False): "qwen35",
    ((_O200K,), False): "gpt-4o",
    ((_O200K,), True): "gpt-4o",  # As published. llama.cpp merges such a word all the same.
    ((_TEKKEN,), True): "tekken",
}
"""llama.cpp's name for each way to split text: the patterns, and whether a word in the vocabulary skips merging."""


def convert(tokenizer: Tokenizer, size: int) -> dict[str, Value]:
    splits = tuple(pattern for step in tokenizer.steps("pre_tokenizer") for pattern in _patterns(step))
    name = _PRE_TOKENIZERS.get((splits, bool(tokenizer.model.get("ignore_merges"))))
    if name is None:
        raise tokenizer.checkpoint.error("its pre-tokenizer splits text in an unknown way; use a GGUF file of it")
    normalizers = {step["type"] for step in tokenizer.steps("normalizer")}
    if unknown := normalizers - {"NFC"}:
        raise tokenizer.checkpoint.error(f"its tokenizer's {min(unknown)} normalizer is not supported")
    tokens, types = tokenizer.table(size)
    return {
        "model": "gpt2",
        "pre": name,
        "tokens": tokens,
        "token_type": types,
        "merges": [" ".join(pair) for pair in tokenizer.merges],
        "clean_spaces": False,
        "normalizer.nfc": "NFC" in normalizers,
    }


def _patterns(step: Mapping[str, Any]) -> list[str]:
    """The patterns that a step splits by. A step of another kind gives one that matches no table entry."""
    if step["type"] == "ByteLevel" and not step.get("add_prefix_space"):
        return [_GPT2] if step.get("use_regex", True) else []
    if step["type"] == "Digits" and step.get("individual_digits"):
        return [_DIGITS]
    # Removing everything but the matches is the same as isolating them, since these patterns match all text.
    if step["type"] == "Split" and (step["behavior"], step.get("invert", False)) in (
        ("Isolated", False),
        ("Removed", True),
    ):
        return [step["pattern"].get("Regex", "").replace("\r", r"\r").replace("\n", r"\n")]
    return [step["type"]]
