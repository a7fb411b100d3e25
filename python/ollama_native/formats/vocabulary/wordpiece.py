"""WordPiece, as in BERT."""

from ollama_native.formats.gguf_values import NORMAL, UNUSED
from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.vocabulary.sentencepiece import SPACE
from ollama_native.formats.vocabulary.tokenizer import Tokenizer, placeholder


def convert(tokenizer: Tokenizer, size: int) -> dict[str, Value]:
    if [step["type"] for step in tokenizer.steps("pre_tokenizer")] != ["BertPreTokenizer"]:
        raise tokenizer.checkpoint.error("its pre-tokenizer splits text in an unknown way; use a GGUF file of it")
    tokens, types = tokenizer.table(size)
    prefix = tokenizer.model.get("continuing_subword_prefix", "##")
    # WordPiece marks the pieces that continue a word. llama.cpp marks those that start one.
    for index, text in enumerate(tokens):
        if types[index] != NORMAL:
            continue
        if text.startswith(prefix + SPACE):  # It would pass for the start of a word, and a duplicate aborts the load.
            tokens[index], types[index] = placeholder(index), UNUSED
        else:
            tokens[index] = text.removeprefix(prefix) if text.startswith(prefix) and text != prefix else SPACE + text
    lowercase, strip_accents = _normalizer(tokenizer)
    return {
        "model": "bert",
        "pre": "default",
        "tokens": tokens,
        "token_type": types,
        "normalizer.lowercase": lowercase,
        "normalizer.strip_accents": strip_accents,
    }


def _normalizer(tokenizer: Tokenizer) -> tuple[bool, bool]:
    lowercase = bool(tokenizer.checkpoint.json("sentence_bert_config.json").get("do_lower_case"))
    strip_accents = False
    for step in tokenizer.steps("normalizer"):
        if step["type"] == "BertNormalizer" and step.get("handle_chinese_chars", True):
            lowercase |= step["lowercase"]
            strip_accents |= step["lowercase"] if step.get("strip_accents") is None else step["strip_accents"]
        elif step["type"] == "BertNormalizer":
            raise tokenizer.checkpoint.error("its tokenizer keeps Chinese characters together, which is not supported")
        else:
            raise tokenizer.checkpoint.error(f"its tokenizer's {step['type']} normalizer is not supported")
    return lowercase, strip_accents
