"""Finds the file that holds a model's image encoder."""

from collections.abc import Sequence
from pathlib import Path

from ollama_native.errors import ModelFileError
from ollama_native.formats.gguf_file import Header, read_header
from ollama_native.formats.library import projector
from ollama_native.formats.stream import Stream
from ollama_native.request import ModelSpec


def projector_file(spec: ModelSpec, headers: Sequence[Header] | None = None) -> Path | None:
    """The file for mtmd, or `None` if the model has no image encoder. `headers` are those of its weights.

    The first projector that sees images counts, and after those an encoder among the weights. Raises `ModelFileError`
    if that encoder cannot be run, which need not keep the model from reading text.
    """
    for path in spec.projectors:
        if projector.has_tower(parts := [read_header(path)]):
            return _checked(spec, parts[0]) if projector.is_ready(parts[0]) else _derived(spec, parts)
    headers = headers or [read_header(path) for path in spec.weights]
    return _derived(spec, headers) if projector.has_tower(headers) else None


def _checked(spec: ModelSpec, header: Header) -> Path:
    try:
        projector.check_ready(header)
    except ModelFileError as error:
        raise ModelFileError(f"the projector of {spec.name} is damaged: {error}; pull or convert it again") from None
    return header.path


def _derived(spec: ModelSpec, parts: Sequence[Header]) -> Path:
    # These import NumPy and the store, which would slow every load.
    from ollama_native.formats.library.projector import families
    from ollama_native.store.derived_files import derived_file

    paths = [part.path for part in parts]

    def translate() -> Stream:
        try:
            # Read again, since the files may have been replaced before their stamp was taken.
            return families.translate([read_header(path) for path in paths])
        except ModelFileError as error:
            raise ModelFileError(
                f"the image encoder of {spec.name} cannot be run: {error}; "
                "use a GGUF that was made for llama.cpp, with its mmproj file, as in hf.co/OWNER/NAME-GGUF"
            ) from None

    return derived_file(paths, "projector", translate, projector.REVISION)
