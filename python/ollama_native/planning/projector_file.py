"""Finds the file that holds a model's image encoder."""

from pathlib import Path

from ollama_native.request import ModelSpec


def projector_file(spec: ModelSpec) -> Path | None:
    return spec.projectors[0] if spec.projectors else None
