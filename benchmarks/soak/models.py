"""Fills a temporary store with the models of a run."""

import mmap
import shutil
import struct
from collections.abc import Collection
from pathlib import Path

from benchmarks.race.tools import ROOT
from ollama_native.progress import terminal_progress
from ollama_native.request import ModelSpec
from ollama_native.store.creating import create
from ollama_native.store.locating import locate
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.store import Store

SOURCE_STORE = ROOT / "build" / "test-store"

STEADY = "steady"
"""Always busy, and spared by the faults for most of a run, so that a leak in its worker would show."""
NARROW = "narrow"
"""Its window is so short that replies shift it, and set each other aside."""
EMBEDDER = "vectors"
"""Spared like `STEADY`."""
GLANCES = ("glance-a", "glance-b")
"""Two copies of one vision model, which do not fit in memory together. Their names come first, so they evict only
each other."""
ALL = (STEADY, NARROW, EMBEDDER, *GLANCES)

STEADY_WINDOW_TOKENS = 2048
NARROW_WINDOW_TOKENS = 256

_TEXT = "hf.co/HuggingFaceTB/SmolLM2-135M-Instruct"
_VISION = "hf.co/HuggingFaceTB/SmolVLM-256M-Instruct"
_SOURCES = {
    STEADY: (_TEXT, STEADY_WINDOW_TOKENS),
    NARROW: (f"{_TEXT}:F16", NARROW_WINDOW_TOKENS),
    EMBEDDER: ("hf.co/sentence-transformers/all-MiniLM-L6-v2", 512),
    **dict.fromkeys(GLANCES, (_VISION, 512)),
}
_TILE_PIXELS = 512


def stock(folder: Path, names: Collection[str], threads: int) -> dict[str, str]:
    """Makes a store in `folder`. Returns the name of each model by the file name of its weights."""
    store, by_weights = Store(folder / "store"), {}
    for name in names:
        source, num_ctx = _SOURCES[name]
        with terminal_progress(plain=True) as progress:
            spec = locate(source, Store(SOURCE_STORE), progress)
        weights, *projectors = map(str, _glance(spec, folder, name) if spec.projectors else spec.weights)
        # Only our CPU kernels promise the same text in any batch.
        parameters = {"num_ctx": num_ctx, "num_thread": threads, "num_gpu": 0}
        stored = create(name, Modelfile(weights, more_sources=projectors, parameters=parameters), store)
        by_weights[stored.weights[0].name] = name
    return by_weights


def _glance(spec: ModelSpec, folder: Path, name: str) -> list[Path]:
    """Names with equal weights would share a worker, and an image of 17 tiles would take the cores for a minute."""
    weights = shutil.copyfile(spec.weights[0], folder / "weights.gguf")
    _overwrite(weights, b"general.name", name[-1].encode(), skip=8)
    projector = shutil.copyfile(spec.projectors[0], folder / "mmproj.gguf")
    _overwrite(projector, b"clip.vision.preproc_image_size", struct.pack("<I", _TILE_PIXELS))
    return [weights, projector]


def _overwrite(gguf: Path, key: bytes, value: bytes, skip: int = 0) -> None:
    """Four bytes of type follow a key, and a string starts with eight of length."""
    with gguf.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        content.seek(content.find(key))
        content.seek(content.tell() + len(key) + 4 + skip)
        content.write(value)
