"""Normalises text as a model's original tokenizer does, where llama.cpp's would differ."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any, Literal

_KEYS = "tokenizer.ggml.normalizer."
# BERT drops these as control characters; llama.cpp takes them for spaces.
_DROPPED = dict.fromkeys([0x0B, 0x0C, 0x85])
# WordPiece gives up on a word of over 100 characters. Each CJK ideograph is a word of its own.
_LETTER = r"[^\W_\u3400-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f]"
_LONG_WORD = re.compile(rf"(?<!{_LETTER}){_LETTER}{{101,}}")
# Putting a letter's accents in order takes time that grows with the square of their number. No script has so many,
# so a run is cut from its 33rd on.
_MARK = r"[^\w\x00-\x7f]"
_MANY_MARKS = re.compile(rf"({_MARK}(?<={_MARK}{{33}}){_MARK}{{31}})")


class Normalizer:
    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self._wordpiece = metadata.get("tokenizer.ggml.model") == "bert"
        self._composes = bool(metadata.get(_KEYS + "nfc"))
        self._strips_accents = metadata.get(_KEYS + "strip_accents", metadata.get(_KEYS + "lowercase", True))
        # llama.cpp's own stripping cuts Korean syllables to their first letter and drops Indic vowel signs.
        self.overrides: dict[str, bool] = {_KEYS + "strip_accents": False} if self._wordpiece else {}
        """Metadata to load the model with, so that llama.cpp leaves to us what we do here."""

    def __call__(self, text: str) -> str:
        if not self._wordpiece:
            return _normalized("NFC", text) if self._composes and not text.isascii() else text
        text = text.translate(_DROPPED)
        if self._strips_accents and not text.isascii():
            text = "".join(each for each in _normalized("NFD", text) if unicodedata.category(each) != "Mn")
        return _LONG_WORD.sub("[UNK]", text)


def _normalized(form: Literal["NFC", "NFD"], text: str) -> str:
    return "".join(unicodedata.normalize(form, part) for part in _MANY_MARKS.split(text))
