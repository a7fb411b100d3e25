"""Describes a tokenizer that was saved without tokenizer.json, in that file's terms."""

import struct
from collections.abc import Iterator, Mapping
from typing import Any

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.gguf_values import CONTROL, NORMAL, USER_DEFINED
from ollama_native.formats.stream import reading_source
from ollama_native.formats.vocabulary.byte_level import QWEN2

Described = tuple[dict[str, Any], dict[str, Any]]
"""The description, and the settings that the tokenizer's class assumes where tokenizer_config.json is silent."""


def describe(checkpoint: Checkpoint, config: Mapping[str, Any]) -> Described:
    if "tokenizer.model" in checkpoint.files:
        return _sentencepiece(checkpoint, config)
    if "vocab.txt" in checkpoint.files:
        return _wordpiece(checkpoint, config)
    if {"vocab.json", "merges.txt"} <= checkpoint.files.keys() and config.get("tokenizer_class") == "Qwen2Tokenizer":
        return _qwen2(checkpoint)
    raise checkpoint.error("it has no tokenizer.json; save the tokenizer beside the weights")


def _wordpiece(checkpoint: Checkpoint, config: Mapping[str, Any]) -> Described:
    words = checkpoint.text("vocab.txt").removesuffix("\n").split("\n")
    description = {
        "model": {"type": "WordPiece", "vocab": {word: index for index, word in enumerate(words)}},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "normalizer": {
            "type": "BertNormalizer",
            "lowercase": config.get("do_lower_case", True),
            "strip_accents": config.get("strip_accents"),
            "handle_chinese_chars": config.get("tokenize_chinese_chars", True),
        },
    }
    return description, {}


def _qwen2(checkpoint: Checkpoint) -> Described:
    merges = [line for line in checkpoint.text("merges.txt").split("\n") if line and not line.startswith("#version")]
    description = {
        "model": {"type": "BPE", "vocab": checkpoint.json("vocab.json"), "merges": merges},
        "pre_tokenizer": {"type": "Split", "pattern": {"Regex": QWEN2}, "behavior": "Isolated"},
        "normalizer": {"type": "NFC"},
    }
    return description, {"eos_token": "<|endoftext|>"}


def _sentencepiece(checkpoint: Checkpoint, config: Mapping[str, Any]) -> Described:
    with reading_source(path := checkpoint.files["tokenizer.model"]):
        message = path.read_bytes()
    # The field numbers are those of sentencepiece_model.proto.
    try:
        fields = list(_fields(message))
        entries = [dict(_fields(value)) for number, value in fields if number == 1]
        pieces = [
            (entry[1].decode(), struct.unpack("<f", entry.get(2, bytes(4)))[0], entry.get(3, NORMAL))
            for entry in entries
        ]
        trainer, normalizer = (dict(_fields(dict(fields)[number])) for number in (2, 3))
    except (LookupError, TypeError, ValueError, struct.error):
        raise checkpoint.error("tokenizer.model is incomplete or is not a SentencePiece model") from None
    is_bpe, has_rules = trainer.get(3) == 2, bool(normalizer.get(2))
    if not is_bpe or has_rules:
        raise checkpoint.error("tokenizer.model is supported only as BPE without normalisation rules")
    adds_space = normalizer.get(3, True) if config.get("add_prefix_space") is None else config["add_prefix_space"]
    description = {
        "model": {
            "type": "BPE",
            "byte_fallback": True,
            "unk_token": pieces[trainer.get(40, 0)][0],
            "vocab": {text: index for index, (text, _, _) in enumerate(pieces)},
            "scores": {text: score for text, score, _ in pieces},
        },
        "added_tokens": [
            {"id": index, "content": text, "special": kind == CONTROL}
            for index, (text, _, kind) in enumerate(pieces)
            if kind in (CONTROL, USER_DEFINED)
        ],
        "pre_tokenizer": {"type": "Metaspace", "add_prefix_space": bool(adds_space)},
    }
    return description, {"add_bos_token": True, "bos_token": "<s>", "eos_token": "</s>"}


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """The numbered fields of a protocol buffer: integers, or bytes for all else."""
    position = 0
    while position < len(message):
        tag, position = _varint(message, position)
        number, wire_type = divmod(tag, 8)
        if wire_type == 0:
            value, position = _varint(message, position)
            yield number, value
        else:
            size, start = _varint(message, position) if wire_type == 2 else ({1: 8, 5: 4}[wire_type], position)
            position = start + size
            if position > len(message):
                raise ValueError("a field is cut")
            yield number, message[start:position]


def _varint(message: bytes, start: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise ValueError("a number is cut")
