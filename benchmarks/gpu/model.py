"""A Llama with random weights in the types of Q4_K_M. It costs what a trained one of its shape costs.

Its replies suit a benchmark. They never end, since the tokens that are not words have logits of zero and so are never
among the likeliest. Each token is one word, so each is sent at once. And they never repeat, so no draft is right.
"""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count, islice, product
from pathlib import Path
from string import ascii_lowercase

import numpy as np
from numpy.typing import NDArray

from benchmarks.race import models
from benchmarks.race.errors import RaceError
from ollama_native.errors import Error, NotFoundError
from ollama_native.formats import gguf_writer
from ollama_native.formats.ggml_types import BY_NAME, FILE_TYPES
from ollama_native.formats.gguf_file import TensorInfo
from ollama_native.store.store import Store


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    hidden: int
    heads: int
    cache_heads: int
    vocabulary: int


SHAPES = {
    "8b": Shape(32, 4096, 14336, 32, 8, 128256),
    "1b": Shape(16, 2048, 8192, 32, 8, 128256),
    "tiny": Shape(2, 256, 512, 4, 2, 8192),
}
"""The first two are those of Llama 3.1 8B and Llama 3.2 1B, though here both have a head of their own."""

_NORMAL, _UNKNOWN, _CONTROL, _BYTE = 1, 2, 3, 6
_NOT_WORDS = {
    "<unk>": _UNKNOWN,
    "<s>": _CONTROL,
    "</s>": _CONTROL,
    **{f"<0x{byte:02X}>": _BYTE for byte in range(256)},
}
_BLOCKS_AT_ONCE = 1 << 15
# The root mean square of a block's uniform scales, times that of its uniform values.
_UNSCALED_SIZE = {"Q4_K": 36.5 * 4.61, "Q6_K": 73.9 * 18.5}


def words(shape: Shape) -> list[str]:
    """Each is one token after a space. So is each start of one, which is how the tokenizer's merges reach it."""
    spellings = chain.from_iterable(product(ascii_lowercase, repeat=letters) for letters in count(1))
    return ["".join(spelling) for spelling in islice(spellings, shape.vocabulary - len(_NOT_WORDS))]


def stored(key: str) -> models.RaceModel:
    """In the race's store. It is made if it is not there."""
    name = f"random/llama:{key}"
    try:
        gguf = Store(models.STORE).resolve(name).weights[0]
    except NotFoundError:
        print(f"Making a random model of shape {key}", file=sys.stderr)
        draft = models.OUTPUT / f"random-{key}.gguf"
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            write(SHAPES[key], draft)
            gguf = models.store(name, draft)
        except Error as error:
            raise RaceError(f"cannot store the model: {error}") from None
        finally:
            draft.unlink(missing_ok=True)
    return models.RaceModel(f"Random {key} Q4_K_M", name, gguf, is_embedding=False)


def write(shape: Shape, path: Path) -> None:
    metadata = {key: gguf_writer.encode(value) for key, value in _metadata(shape).items()}
    random = np.random.PCG64(0)
    contents = [(tensor, _data(tensor, size, random)) for tensor, size in tensors(shape)]
    with path.open("wb") as file:
        file.writelines(gguf_writer.write(metadata, contents).chunks)


def tensors(shape: Shape) -> Iterator[tuple[TensorInfo, float]]:
    """Each with the root mean square of its values."""

    def matrix(name: str, columns: int, rows: int, gain: float = 1, kind: str = "Q4_K") -> tuple[TensorInfo, float]:
        return TensorInfo(f"{name}.weight", (columns, rows), BY_NAME[kind]), gain / math.sqrt(columns)

    def norm(name: str) -> tuple[TensorInfo, float]:
        return TensorInfo(f"{name}.weight", (shape.width,), BY_NAME["F32"]), 1

    width, cached = shape.width, shape.width // shape.heads * shape.cache_heads
    # All layers together add less than the token's own vector, so that each token has successors of its own.
    added = 1 / math.sqrt(2 * shape.layers)
    yield matrix("token_embd", width, shape.vocabulary, math.sqrt(width))
    for layer in range(shape.layers):
        block, finer = f"blk.{layer}", "Q6_K" if _has_more_bits(layer, shape.layers) else "Q4_K"
        yield norm(f"{block}.attn_norm")
        yield matrix(f"{block}.attn_q", width, width)
        yield matrix(f"{block}.attn_k", width, cached)
        yield matrix(f"{block}.attn_v", width, cached, kind=finer)
        yield matrix(f"{block}.attn_output", width, width, added)
        yield norm(f"{block}.ffn_norm")
        yield matrix(f"{block}.ffn_gate", width, shape.hidden)
        yield matrix(f"{block}.ffn_up", width, shape.hidden)
        yield matrix(f"{block}.ffn_down", shape.hidden, width, added, finer)
    yield norm("output_norm")
    yield matrix("output", width, shape.vocabulary, kind="Q6_K")


def _has_more_bits(layer: int, layers: int) -> bool:
    """As in Q4_K_M: the first and the last eighth of the layers, and every third between them."""
    return not layers // 8 <= layer < 7 * layers // 8 or (layer - layers // 8) % 3 == 2


def _metadata(shape: Shape) -> dict[str, gguf_writer.Value]:
    pieces = [f"\N{LOWER ONE EIGHTH BLOCK}{word}" for word in words(shape)]
    return {
        "general.architecture": "llama",
        "general.name": "Random weights",
        "general.file_type": FILE_TYPES["Q4_K_M"],
        "llama.context_length": 131072,
        "llama.block_count": shape.layers,
        "llama.embedding_length": shape.width,
        "llama.feed_forward_length": shape.hidden,
        "llama.attention.head_count": shape.heads,
        "llama.attention.head_count_kv": shape.cache_heads,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "llama.rope.freq_base": 500000.0,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": [*_NOT_WORDS, *pieces],
        "tokenizer.ggml.token_type": [*_NOT_WORDS.values(), *[_NORMAL] * len(pieces)],
        "tokenizer.ggml.scores": [0.0] * shape.vocabulary,
        "tokenizer.ggml.unknown_token_id": 0,
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
    }


def _data(tensor: TensorInfo, size: float, random: np.random.PCG64) -> Iterator[bytes]:
    kind = tensor.type
    if kind.name == "F32":
        yield np.full(tensor.shape, size, "<f4").tobytes()
        return
    silent = kind.size((tensor.shape[0], len(_NOT_WORDS))) if tensor.name == "output.weight" else 0
    yield bytes(silent)
    # A power of two, so that the offset of Q4_K is exact as a half float and the weights have a mean of zero.
    scale = 2.0 ** round(math.log2(size / _UNSCALED_SIZE[kind.name]))
    total = (tensor.size - silent) // kind.block_bytes
    for done in range(0, total, _BLOCKS_AT_ONCE):
        length = min(_BLOCKS_AT_ONCE, total - done) * kind.block_bytes
        blocks = random.random_raw(-(-length // 8)).view(np.uint8)[:length].reshape(-1, kind.block_bytes)
        if kind.name == "Q4_K":
            # Each group's minimum is made equal to its scale, which centres values of 0 to 15 on 7.5.
            blocks[:, :4] = _halves(scale, 7.5 * scale)
            blocks[:, 8:12] = blocks[:, 4:8]
            blocks[:, 12:16] = (blocks[:, 12:16] & 15) * 17
        else:
            blocks[:, -2:] = _halves(scale)
        yield blocks.tobytes()


def _halves(*values: float) -> NDArray[np.uint8]:
    return np.array(values, "<f2").view(np.uint8)
