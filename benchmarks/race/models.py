"""The models that are raced. They live in a store of the race's own, from which all contestants read one file."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import ollama_native
from benchmarks.race.errors import RaceError
from benchmarks.race.tools import ROOT
from ollama_native.formats.gguf_file import read_header
from ollama_native.native import core
from ollama_native.progress import terminal_progress
from ollama_native.store.creating import create
from ollama_native.store.locating import locate
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.store import Store

OUTPUT = ROOT / "build" / "race"
STORE = OUTPUT / "store"


@dataclass(frozen=True)
class Source:
    title: str
    name: str
    is_embedding: bool = False


SOURCES = {
    "1.7b-q4": Source("SmolLM2-1.7B Q4_K_M", "hf.co/HuggingFaceTB/SmolLM2-1.7B-Instruct:Q4_K_M"),
    "1.7b-q8": Source("SmolLM2-1.7B Q8_0", "hf.co/HuggingFaceTB/SmolLM2-1.7B-Instruct:Q8_0"),
    "135m": Source("SmolLM2-135M Q8_0", "hf.co/HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0"),
    "minilm": Source("MiniLM F16", "hf.co/sentence-transformers/all-MiniLM-L6-v2:F16", is_embedding=True),
}


@dataclass(frozen=True)
class RaceModel:
    title: str
    name: str
    """In `STORE`, for the servers that take names."""
    gguf: Path
    """The blob behind that name, for the servers that take files."""
    is_embedding: bool


def fetch(source: Source) -> RaceModel:
    with terminal_progress(plain=True) as progress:
        spec = locate(source.name, Store(STORE), progress)
    return RaceModel(source.title, spec.name, spec.weights[0], source.is_embedding)


def adopt(gguf: Path) -> RaceModel:
    """Put a file of the user's in the store."""
    name = "own/m" + re.sub(r"[^a-z0-9]+", "-", gguf.stem.lower())[:70]
    stored = store(name, gguf)
    with ollama_native.Model(stored, num_ctx=256, num_gpu=0) as model:
        return RaceModel(gguf.stem, name, stored, model.is_embedding)


def store(name: str, gguf: Path) -> Path:
    """Returns the blob."""
    with TemporaryDirectory() as folder, terminal_progress(plain=True) as progress:
        modelfile = Path(folder) / "Modelfile"
        modelfile.write_text(f'FROM "{gguf.resolve()}"\n', encoding="utf-8")
        return create(name, Modelfile.read(modelfile), Store(STORE), progress).weights[0]


class Reader:
    """A model's `prompts.Language`, from llama.cpp's own tokenizer and template engine. It loads no weights."""

    def __init__(self, gguf: Path) -> None:
        self._gguf = gguf
        self._model = core.Model([gguf], dry_run=True)
        self._tokenizer = core.Tokenizer(self._model)

    def count(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special=True, parse_special=True))

    def chat(self, request: str, system: str = "") -> str:
        turns = {"system": system, "user": request}
        messages = [{"role": role, "content": content} for role, content in turns.items() if content]
        return "".join(text for text, _ in self._template.render(json.dumps(messages)))

    @cached_property
    def _template(self) -> core.ChatTemplate:
        if not (source := read_header(self._gguf).metadata.get("tokenizer.chat_template")):
            raise RaceError(f"{self._gguf} has no chat template; race it on --workloads prefill only")
        return core.ChatTemplate(self._model, source)
