"""Which view a file gets."""

from collections.abc import Sequence

from ollama_native.errors import ModelFileError
from ollama_native.formats.gguf_file import Header
from ollama_native.formats.library.projector import gemma3, gemma4, llama4, llava, mistral3, qwen
from ollama_native.formats.library.projector.view import View
from ollama_native.formats.stream import Stream

_VIEWS: dict[str, type[View]] = {
    "gemma3": gemma3.Gemma3,
    "gemma4": gemma4.Gemma4,
    "llama4": llama4.Llama4,
    "mistral3": mistral3.Mistral3,
    "qwen25vl": qwen.Qwen25,
    "qwen3vl": qwen.Qwen3,
    "qwen3vlmoe": qwen.Qwen3,
    "qwen35": qwen.Qwen3,
    "qwen35moe": qwen.Qwen3,
}


def translate(parts: Sequence[Header]) -> Stream:
    """Keys, names and shapes are checked here, before any tensor is read. Raises `ModelFileError`."""
    architecture = parts[0].architecture
    if architecture == "clip":
        return llava.with_type(parts[0])
    if architecture not in _VIEWS:
        raise ModelFileError(f'Ollama\'s layout of the architecture "{architecture}" is not supported')
    return _VIEWS[architecture](parts).stream()
