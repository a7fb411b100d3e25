"""Tensors whose bytes must change. NumPy is imported only when they do, which is once for a file."""

from dataclasses import replace
from functools import partial

from ollama_native.formats import ggml_types
from ollama_native.formats.library.view import Tensor, View
from ollama_native.formats.stream import Chunks, source_range

REVISION = 1
"""Raise this when it changes which tensors are rewritten, or how, so that the files which hold them are made again."""

_NEED_F32 = (".bias", ".ssm_conv1d.weight", ".shortconv.conv.weight")


def widen_small_tensors(view: View) -> None:
    """llama.cpp adds, scales and convolves only by F32, and ends the process on anything else."""
    for name, tensor in view.tensors.items():
        info = tensor.info
        if info.type.name in ("F16", "BF16") and (len(info.shape) == 1 or name.endswith(_NEED_F32)):
            wide = replace(info, type=ggml_types.BY_NAME["F32"])
            view.tensors[name] = replace(tensor, info=wide, rewrite=partial(_widened, tensor))


def _widened(tensor: Tensor) -> Chunks:
    import numpy as np

    from ollama_native.formats.safetensors_file import DTYPES

    yield np.frombuffer(b"".join(tensor.chunks()), DTYPES[tensor.info.type.name]).astype("<f4").tobytes()


def outputs(experts: Tensor, part: int, parts: int) -> Tensor:
    """Every `parts`th output of each expert's matrix or bias, from `part` on, and in ggml's own MXFP4."""
    *inputs, count, expert_count = experts.info.shape
    kind = ggml_types.BY_NAME[experts.info.type.name]
    info = replace(experts.info, shape=(*inputs, count // parts, expert_count), type=kind)
    return replace(experts, info=info, rewrite=partial(_outputs, experts, slice(part, None, parts)))


def _outputs(experts: Tensor, wanted: slice) -> Chunks:
    import numpy as np

    from ollama_native.formats import mxfp4

    *_, count, expert_count = experts.info.shape
    size = experts.info.size // expert_count
    for expert in range(expert_count):
        data = b"".join(source_range(experts.path, experts.start + expert * size, size))
        rows = np.frombuffer(data, np.uint8).reshape(count, -1)[wanted]
        if experts.info.type is ggml_types.OLLAMAS_MXFP4:
            blocks = rows.reshape(-1, experts.info.type.block_bytes)
            rows = mxfp4.pack(blocks[:, 1:], blocks[:, 0])
        yield rows.tobytes()
