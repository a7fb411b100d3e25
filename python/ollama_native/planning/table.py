"""Tells llama.cpp where the tensors of a translated model lie."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from ollama_native.errors import ModelFileError
from ollama_native.formats.gguf_file import Header, read_header
from ollama_native.formats.gguf_writer import encode_header
from ollama_native.formats.library.rewriting import REVISION
from ollama_native.formats.library.view import View
from ollama_native.native import core


class Table:
    def __init__(self, view: View, parts: Sequence[Header]) -> None:
        """Writes the file of the tensors whose bytes change, unless it is there. Raises `ModelFileError`."""
        self._parts, tensors = list(parts), dict(view.tensors)
        if any(tensor.rewrite for tensor in tensors.values()):
            # It imports the store, which would slow every load.
            from ollama_native.store.derived_files import derived_file

            side = derived_file(self.paths, "tensors", lambda: view.write(only_rewritten=True), REVISION)
            self._parts.append(read_header(side))
            tensors |= View(self._parts[-1:]).tensors
        header = view.header()
        self._header = encode_header(header.metadata.encoded, header.tensors)
        numbers = {path: number for number, path in enumerate(self.paths)}
        self.native = core.Table(self._header, [(numbers[tensor.path], tensor.start) for tensor in tensors.values()])

    @property
    def paths(self) -> list[Path]:
        return [part.path for part in self._parts]

    def digest(self) -> str:
        return hashlib.sha256(self._header + bytes([REVISION])).hexdigest()

    def check_current(self) -> None:
        """A load may wait long for memory, and in a file that was replaced meanwhile the offsets would lead astray."""
        for part in self._parts:
            now = read_header(part.path)
            if (now.tensors, now.data_offset) != (part.tensors, part.data_offset):
                raise ModelFileError(f"{part.path} changed while it was being loaded; load the model again")
