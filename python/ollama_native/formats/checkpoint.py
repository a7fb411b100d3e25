"""The files of a model as transformers saves it, in a folder or wherever a download left them."""

import json
import re
import struct
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ollama_native.errors import ModelFileError
from ollama_native.formats.stream import reading_source

_DESCRIPTION = re.compile(
    r"(config|generation_config|tokenizer|tokenizer_config|special_tokens_map|added_tokens|chat_template|modules"
    r"|(pre)?processor_config|sentence_bert_config|model\.safetensors\.index|\d+_\w+/config)\.json"
    r"|(chat_template|additional_chat_templates/\w+)\.jinja"
    r"|\d+_Dense/model\.safetensors"
)
_OLDER_TOKENIZER = ("tokenizer.model", "vocab.txt", "vocab.json", "merges.txt")
_FOR_UPSTREAM = re.compile(
    r"(tokenizer|spiece|sentencepiece\.bpe|tiktoken)\.model(\.v\d+)?|\w+\.tiktoken|tokenizer\.jsonl"
    r"|(vocab|merges|rwkv_vocab_\w+)\.txt"
    r"|(vocab|tekken|hadamard_packing|(embedding|hf_quant|video_preprocessor)_config)\.json"
)
INDEX = "model.safetensors.index.json"
ADAPTER_CONFIG = "adapter_config.json"


def description_files(names: Collection[str]) -> list[str]:
    """Of a repository's files, the small ones that conversion reads."""
    older = () if "tokenizer.json" in names else _OLDER_TOKENIZER
    return sorted(name for name in names if _DESCRIPTION.fullmatch(name) or name in older)


def upstream_files(names: Collection[str]) -> list[str]:
    """The further ones that llama.cpp's converter may read."""
    return sorted(set(filter(_FOR_UPSTREAM.fullmatch, names)).difference(description_files(names)))


def safetensors_files(names: Collection[str]) -> list[str]:
    """The files that may hold the weights. LoRA adapters and Mistral's second copy do not count."""
    return sorted(name for name in names if re.fullmatch(r"(?!adapter|consolidated|\.)[^/\\]+\.safetensors", name))


@dataclass(frozen=True)
class Checkpoint:
    label: str
    """The folder or repository, for messages."""
    files: Mapping[str, Path]

    @classmethod
    def in_folder(cls, folder: Path) -> "Checkpoint":
        paths = [
            *folder.glob("*"),
            *folder.glob("*/config.json"),
            *folder.glob("*/*.jinja"),
            *folder.glob("*/model.safetensors"),
        ]
        found = {path.relative_to(folder).as_posix(): path for path in paths if path.is_file()}
        return cls.of_files(str(folder), found)

    @classmethod
    def of_files(cls, label: str, found: Mapping[str, Path]) -> "Checkpoint":
        """With those of the files that conversion may read."""
        names = description_files(found) + upstream_files(found) + safetensors_files(found)
        return cls(label, {name: found[name] for name in names})

    @cached_property
    def config(self) -> dict[str, Any]:
        if "config.json" not in self.files:
            raise self.error("it has no config.json")
        return dict(self.json("config.json"))

    @property
    def architecture(self) -> Any:
        return (self.config.get("architectures") or [self.config.get("model_type")])[0]

    @cached_property
    def text_config(self) -> dict[str, Any]:
        """The settings of the text model, which a multimodal checkpoint nests."""
        nested: dict[str, Any] = self.config.get("text_config") or {}
        tied = {"tie_word_embeddings": True} if self.config.get("tie_word_embeddings") else {}
        return self.config | nested | tied

    @cached_property
    def preprocessor(self) -> dict[str, Any]:
        """How images are prepared. Since version 5, transformers nests this in the processor's file and prefers it."""
        processor = self.json("processor_config.json")
        return {**processor, **(processor.get("image_processor") or self.json("preprocessor_config.json"))}

    def text(self, name: str) -> str:
        try:
            with reading_source(path := self.files[name]):
                return path.read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise self.error(f"{name} is incomplete or is not UTF-8") from None

    def json(self, name: str) -> Any:
        """The file's content. An absent file reads as an empty object."""
        try:
            return json.loads(self.text(name)) if name in self.files else {}
        except (json.JSONDecodeError, RecursionError) as error:
            raise self.error(f"{name} is incomplete or damaged ({error})") from None

    def shards(self, names: Collection[str]) -> list[str]:
        """Which of the files in `names` hold the weights, by the same preference as transformers."""
        if "model.safetensors" in names:
            return ["model.safetensors"]
        available = safetensors_files(names)
        shards = sorted(set(self.json(INDEX).get("weight_map", {}).values())) or available
        if not shards:
            raise self.error("it has no safetensors weights")
        for shard in shards:
            if shard not in available:
                raise self.error(f"it is incomplete: {shard} is missing")
        return shards

    def module_weights(self) -> dict[str, Path]:
        """The weights of sentence-transformers' modules, by folder."""
        suffix = "/model.safetensors"
        return {name.removesuffix(suffix): path for name, path in self.files.items() if name.endswith(suffix)}

    @contextmanager
    def reading(self) -> Iterator[None]:
        """The JSON files have no schema, so a field of the wrong kind shows only when it is used."""
        try:
            yield
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, re.error, struct.error) as error:
            reason = f"its configuration or tokenizer files are malformed ({type(error).__name__}: {error})"
            raise self.error(reason) from error

    def error(self, reason: str) -> ModelFileError:
        return ModelFileError(f"cannot convert {self.label}: {reason}")
