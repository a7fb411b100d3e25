"""The models that are raced. They live in a store of the race's own, from which all contestants read one file."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import ollama_native
from benchmarks.race.peers import ROOT
from benchmarks.race.prompts import CountTokens
from ollama_native.progress import terminal_progress
from ollama_native.store import Modelfile, Store, create, locate

OUTPUT = ROOT / "build" / "race"
STORE = OUTPUT / "store"


@dataclass(frozen=True)
class Source:
    title: str
    name: str
    is_embedding: bool = False


SOURCES = {
    "135m": Source("SmolLM2-135M Q8_0", "hf.co/HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0"),
    "1.7b": Source("SmolLM2-1.7B Q8_0", "hf.co/HuggingFaceTB/SmolLM2-1.7B-Instruct:Q8_0"),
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
    with TemporaryDirectory() as folder, terminal_progress(plain=True) as progress:
        modelfile = Path(folder) / "Modelfile"
        modelfile.write_text(f'FROM "{gguf.resolve()}"\n', encoding="utf-8")
        stored = create(name, Modelfile.read(modelfile), Store(STORE), progress).weights[0]
    with _load(stored) as model:
        return RaceModel(gguf.stem, name, stored, model.is_embedding)


@contextmanager
def token_counter(model: RaceModel) -> Iterator[CountTokens]:
    with _load(model.gguf) as loaded:
        yield lambda text: len(loaded.tokenize(text))


def _load(gguf: Path) -> "ollama_native.Model":
    return ollama_native.Model(gguf, num_ctx=256, num_gpu=0)
