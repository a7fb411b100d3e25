"""A checkpoint's tokenizer, in the terms of tokenizer.json."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.gguf_values import CONTROL, NORMAL, UNUSED, USER_DEFINED

_ROLES = ("bos", "eos", "unk", "pad", "cls", "sep", "mask")


@dataclass(frozen=True)
class Tokenizer:
    checkpoint: Checkpoint
    description: Mapping[str, Any]
    """tokenizer.json, or the same facts gathered from older files."""
    config: Mapping[str, Any]
    """tokenizer_config.json."""

    @property
    def model(self) -> Mapping[str, Any]:
        model: Mapping[str, Any] = self.description["model"]
        return model

    @cached_property
    def added(self) -> dict[int, Mapping[str, Any]]:
        """The tokens that are matched whole, before the text is split."""
        older = {index: {"content": text} for text, index in self.checkpoint.json("added_tokens.json").items()}
        configured = {int(index): token for index, token in self.config.get("added_tokens_decoder", {}).items()}
        return older | {token["id"]: token for token in self.description.get("added_tokens", [])} | configured

    @property
    def merges(self) -> list[list[str]]:
        return [merge.split(" ") if isinstance(merge, str) else merge for merge in self.model["merges"]]

    @cached_property
    def ids(self) -> dict[str, int]:
        return {**self.model["vocab"], **{token["content"]: index for index, token in self.added.items()}}

    def steps(self, stage: str) -> list[Mapping[str, Any]]:
        """The steps of the `normalizer`, `pre_tokenizer` or `post_processor`, with nested sequences laid flat."""
        return _flatten(self.description.get(stage))

    def named(self, role: str) -> int | None:
        """The id of the token that the configuration names as `bos`, `eos`, `unk` and so on."""
        token = self.config.get(f"{role}_token")
        text = token["content"] if isinstance(token, dict) else token
        return self.ids.get(text) if text else None

    def table(self, size: int) -> tuple[list[str], list[int]]:
        """The text and type of each row of the embedding table, which is often padded beyond the vocabulary."""
        tokens, types = [placeholder(index) for index in range(size)], [UNUSED] * size
        for text, index in self.ids.items():
            if 0 <= index < size:
                tokens[index], types[index] = text, NORMAL
            elif index not in self.added:  # An added token without a row, often padding, is one that is never used.
                raise self.checkpoint.error(f"its tokenizer has token {index}, but its weights only {size} tokens")
        named = {found for role in _ROLES if (found := self.named(role)) is not None}
        for index in (self.added.keys() | named).intersection(range(size)):
            # Fine-tunes often forget to flag markers such as <|im_end|>, which would then show in replies.
            marker = tokens[index].startswith(("<|", "<｜")) and tokens[index].endswith(("|>", "｜>"))
            special = marker or index in named or self.added[index].get("special")
            types[index] = CONTROL if special else USER_DEFINED
        return tokens, types


def placeholder(index: int) -> str:
    return f"[PAD{index}]"


def _flatten(step: Mapping[str, Any] | None) -> list[Mapping[str, Any]]:
    if not step:
        return []
    if step["type"] != "Sequence":
        return [step]
    children = step.get("normalizers") or step.get("pretokenizers") or step.get("processors") or []
    return [leaf for child in children for leaf in _flatten(child)]
