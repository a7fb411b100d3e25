"""The limits on the headers of model files."""

import numpy as np
from safetensors.numpy import save_file

from ollama_native import limits
from ollama_native.formats import ggml_types
from ollama_native.formats.gguf_file import TensorInfo, read_header
from ollama_native.formats.gguf_writer import encode, write
from ollama_native.formats.safetensors_file import read_tensors


def read_gguf(folder, values, tensors=1):
    encoded = {key: encode(value) for key, value in {"general.architecture": "llama", **values}.items()}
    listed = [(TensorInfo(f"t{number}", (1,), ggml_types.BY_NAME["F32"]), [bytes(4)]) for number in range(tensors)]
    path = folder / f"{len(list(folder.iterdir()))}.gguf"
    path.write_bytes(b"".join(write(encoded, listed).chunks))
    read_header(path)


def test_gguf_keys_and_tensors(tmp_path, check_edge):
    check_edge(limits.GGUF_ENTRIES, 5, lambda count: read_gguf(tmp_path, {}, count))
    check_edge(limits.GGUF_ENTRIES, 5, lambda count: read_gguf(tmp_path, {f"k{n}": "v" for n in range(count - 1)}))


def test_gguf_items(tmp_path, check_edge):
    check_edge(limits.GGUF_ITEMS, 5, lambda count: read_gguf(tmp_path, {"words": ["a"] * count}))


def test_gguf_values_with_their_lengths(tmp_path, check_edge):
    check_edge(limits.GGUF_VALUE, 2000, lambda size: read_gguf(tmp_path, {"text": "a" * (size - 8)}))


def test_safetensors_tensors(tmp_path, check_edge):
    def read(count):
        save_file({f"t{number}": np.zeros(1, np.float32) for number in range(count)}, path := tmp_path / "model")
        read_tensors(path)

    check_edge(limits.SAFETENSORS_TENSORS, 3, read)


def test_safetensors_header(tmp_path, check_edge):
    def read(size):
        (path := tmp_path / "model").write_bytes(size.to_bytes(8, "little") + b"{}".ljust(size))
        read_tensors(path)

    check_edge(limits.SAFETENSORS_HEADER, 100, read)
