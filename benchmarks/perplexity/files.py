"""Makes a GGUF file for each weight type."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.race import models
from benchmarks.race.tools import ROOT
from ollama_native.formats.gguf_file import read_header
from ollama_native.native import core

OUTPUT = ROOT / "build" / "perplexity"


@dataclass(frozen=True)
class Subject:
    title: str
    source: str
    windows: int
    """Enough to resolve 0.5%. Types in blocks of 256 need more, as upstream rounds their activations coarsely."""


_NARROW = Subject("SmolLM2-135M", "hf.co/HuggingFaceTB/SmolLM2-135M-Instruct:BF16", 8)
_WIDE = Subject("GPT-2", "hf.co/openai-community/gpt2:F16", 16)

SUBJECTS = {
    **dict.fromkeys(["Q8_0", "Q5_0", "Q4_0", "IQ4_NL", "MXFP4", "F16", "BF16"], _NARROW),
    **dict.fromkeys(["Q4_K", "Q5_K", "Q6_K", "IQ4_XS"], _WIDE),
}
_RECIPES = {"Q4_K": "Q4_K_S", "Q5_K": "Q5_K_S", "MXFP4": "MXFP4_MOE"}
"""The quantiser takes the names of recipes, and these types have none of their own name."""


def gguf(type_name: str) -> Path:
    subject = SUBJECTS[type_name]
    path = OUTPUT / f"{subject.title}-{type_name}.gguf"
    if not path.exists():
        source = models.fetch(models.Source(subject.title, subject.source)).gguf
        print(f"Making {path}", file=sys.stderr)
        OUTPUT.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".partial")
        core.quantize(source, draft, _RECIPES.get(type_name, type_name), pure=True)
        draft.replace(path)
    return path


@contextmanager
def as_floats(path: Path) -> Iterator[Path]:
    """The same rounded weights in F32, with which llama.cpp does not round activations."""
    with TemporaryDirectory(dir=OUTPUT) as folder:
        floats = Path(folder) / path.name
        core.quantize(path, floats, "F32", pure=True, requantize=True)
        yield floats


def share_of_type(path: Path, type_name: str) -> float:
    """Of the weights in matrices."""
    matrices = [tensor for tensor in read_header(path).tensors if len(tensor.shape) > 1]
    typed = sum(math.prod(tensor.shape) for tensor in matrices if tensor.type.name == type_name)
    return typed / sum(math.prod(tensor.shape) for tensor in matrices)
