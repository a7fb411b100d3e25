"""SentencePiece-style BPE, as in Llama 2 and Gemma: spaces become U+2581, unknown characters become bytes."""

from ollama_native.formats.gguf_values import BYTE, NORMAL, UNKNOWN, USER_DEFINED
from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.vocabulary.tokenizer import Tokenizer

SPACE = "\u2581"
_NEVER_MERGED = -1e9


def convert(tokenizer: Tokenizer, size: int) -> dict[str, Value]:
    tokens, types = tokenizer.table(size)
    for byte in range(256):
        # llama.cpp throws, in the middle of a request, on a byte that has no token.
        if (index := tokenizer.ids.get(f"<0x{byte:02X}>")) is None:
            raise tokenizer.checkpoint.error(f"its vocabulary has no token for the byte 0x{byte:02X}")
        types[index] = BYTE
    if (unknown := tokenizer.ids.get(tokenizer.model.get("unk_token", ""))) is not None:
        types[unknown] = UNKNOWN
    scores = _scores(tokenizer)
    for index, text in enumerate(tokens):
        # llama.cpp matches added tokens against the raw text.
        if types[index] == USER_DEFINED and text.replace(SPACE, " ") not in tokenizer.ids:
            tokens[index] = text.replace(SPACE, " ")
    return {
        "model": "llama",
        "pre": "default",
        "tokens": tokens,
        "token_type": types,
        "scores": [
            scores.get(text, _NEVER_MERGED) if kind == NORMAL else 0.0 for text, kind in zip(tokens, types, strict=True)
        ],
        "add_space_prefix": _adds_space(tokenizer),
    }


def _scores(tokenizer: Tokenizer) -> dict[str, float]:
    """llama.cpp merges the pair whose result scores highest, so an earlier merge must score higher."""
    if "scores" in tokenizer.model:
        return dict(tokenizer.model["scores"])
    scores: dict[str, float] = {}
    for rank, pair in enumerate(tokenizer.merges):
        scores.setdefault("".join(pair), -float(rank))
    return scores


def _adds_space(tokenizer: Tokenizer) -> bool:
    adds = replaced = False
    for step in tokenizer.steps("normalizer") + tokenizer.steps("pre_tokenizer"):
        if step["type"] == "Prepend" and step["prepend"] == SPACE:
            adds = True
        elif step["type"] == "Metaspace":
            adds |= step.get("prepend_scheme") != "never" and step.get("add_prefix_space", True)
        elif step["type"] == "Replace" and step["pattern"] == {"String": " "} and step["content"] == SPACE:
            replaced = True
        # Gemma splits at spaces when none is left.
        elif not (replaced and step["type"] == "Split" and step["pattern"] == {"String": " "}):
            raise tokenizer.checkpoint.error(f"its tokenizer's {step['type']} step is not supported")
    return adds
