"""The projectors of LLaVA and BakLLaVA that were made before there were types of projector."""

from ollama_native.errors import ModelFileError
from ollama_native.formats import gguf_writer
from ollama_native.formats.gguf_file import Header
from ollama_native.formats.library.projector import check_ready
from ollama_native.formats.library.projector.tensors import Tensor
from ollama_native.formats.stream import Stream


def with_type(header: Header) -> Stream:
    if not any(tensor.name == "mm.0.weight" for tensor in header.tensors):
        raise ModelFileError("it states no type of projector, and lacks LLaVA's tensor mm.0.weight")
    check_ready(header)
    metadata = {key: value for key, value in header.metadata.encoded.items() if key != "general.alignment"}
    tensors = [(info, Tensor.of(header, info).read(0, info.size)) for info in header.tensors]
    return gguf_writer.write(metadata | {"clip.projector_type": gguf_writer.encode("mlp")}, tensors)
