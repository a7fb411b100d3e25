"""Qwen2.5-VL, and Qwen3-VL with Qwen3.5. Their patches span two frames, and four of them make a row."""

import math
from itertools import chain

from ollama_native.errors import ModelFileError
from ollama_native.formats.gguf_file import TensorInfo
from ollama_native.formats.gguf_values import CLIP_MEAN, CLIP_STD
from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.library.projector.tensors import F32, Tensor, common_type
from ollama_native.formats.library.projector.view import CHANNELS, Tensors, View, Written

_FRAMES = ("v.patch_embd.weight", "v.patch_embd.weight.1")
_MERGE = 2
_WINDOW_PIXELS = 112


class _Qwen(View):
    def sizing(self, least: str, least_default: int, most: str, most_default: int) -> dict[str, Value]:
        self.check_rope()
        self.fixed("vision.temporal_patch_size", len(_FRAMES))
        least_pixels, most_pixels = self.count(least, least_default), self.count(most, most_default)
        if most_pixels < least_pixels:
            raise ModelFileError(f"its images are to have at least {least_pixels} pixels and at most {most_pixels}")
        return {
            "spatial_merge_size": self.fixed("vision.spatial_merge_size", _MERGE),
            "image_min_pixels": least_pixels,
            "image_max_pixels": most_pixels,
        }

    def merger(self, sources: tuple[str, str], targets: tuple[str, str]) -> Tensors:
        merged = self.width * _MERGE**2
        yield from self.linear(sources[0], targets[0], merged, merged)
        yield from self.linear(sources[1], targets[1], merged, self.text_width)

    def block_numbers(self, key: str, default: list[int]) -> list[int]:
        numbers = self.stated(key, default)
        if not isinstance(numbers, list) or not all(type(number) is int for number in numbers):
            raise self.wrong(key, "a list of block numbers")
        return numbers


class Qwen25(_Qwen):
    projector_type = "qwen2.5vl_merger"
    up = "ffn_up"
    activation = "silu"
    mean, std = CLIP_MEAN, CLIP_STD
    rms_norms = True

    def keys(self) -> dict[str, Value]:
        key = "vision.fullatt_block_indexes"
        full = self.block_numbers(key, list(range(7, max(8, self.blocks), 8)))
        period = full[0] + 1
        within = [number for number in full if number < self.blocks]
        if not 0 < period < 2**31 or within != list(range(period - 1, self.blocks, period)):
            raise self.wrong(key, "evenly spaced, the only pattern that is supported")
        if self.fixed("vision.window_size", _WINDOW_PIXELS) < _MERGE * self.patch:
            raise self.wrong("vision.patch_size", "small enough for a window")
        # A blob seldom says how large an image may be. These are Ollama's bounds.
        return self.sizing("vision.min_pixels", 56 * 56, "vision.max_pixels", 2 << 20) | {
            "image_size": 560,
            "n_wa_pattern": period,
        }

    def outer(self) -> Tensors:
        for frame, name in enumerate(_FRAMES):
            yield self.patches(f"v.patch_embd_{frame}.weight", name)
        yield from self.norm("v.merger.ln_q", "v.post_ln")
        yield from self.merger(("v.merger.mlp.0", "v.merger.mlp.2"), ("mm.0", "mm.2"))

    def block(self, at: str) -> Tensors:
        yield from self.norm(at + "ln1", at + "ln1")
        yield from self.attention(at, "attn_out")
        yield from self.norm(at + "ln2", at + "ln2")
        yield from self.feed_forward(at, "ffn_down", "ffn_gate", guessed=True)


class Qwen3(_Qwen):
    projector_type = "qwen3vl_merger"
    up = "mlp.linear_fc1"

    def keys(self) -> dict[str, Value]:
        positions = self.tensor("v.pos_embed.weight", self.width, None).shape[1]
        if math.isqrt(positions) ** 2 != positions:
            raise ModelFileError(f"tensor v.pos_embed.weight has {positions} positions, which make no square")
        sizing = self.sizing("vision.shortest_edge", 1 << 16, "vision.longest_edge", 1 << 24)
        return sizing | {"image_size": math.isqrt(positions) * self.patch}

    def outer(self) -> Tensors:
        patches = self.tensor("v.patch_embed.weight", self.patch, self.patch, len(_FRAMES), CHANNELS * self.width)
        yield from (self._frame(patches, frame) for frame in range(len(_FRAMES)))
        yield self.floats("v.patch_embed.bias", "v.patch_embd.bias", self.width)
        yield self.floats("v.pos_embed.weight", "v.position_embd.weight", self.width, None)
        yield from self.norm("v.merger.norm", "v.post_ln")
        yield from self.merger(("v.merger.linear_fc1", "v.merger.linear_fc2"), ("mm.0", "mm.2"))
        yield from self._deepstack()

    def block(self, at: str) -> Tensors:
        yield from self.norm(at + "norm1", at + "ln1")
        yield self._joined(at, "weight", self.width, self.width)
        yield self._joined(at, "bias", self.width)
        yield from self.linear(at + "attn_out", at + "attn_out", self.width, self.width)
        yield from self.norm(at + "norm2", at + "ln2")
        yield from self.feed_forward(at, "mlp.linear_fc2")

    def _frame(self, patches: Tensor, frame: int) -> Written:
        rows = slice(frame * self.patch, (frame + 1) * self.patch)
        data = (groups[:, rows].tobytes() for groups in patches.slices(F32, len(_FRAMES) * self.patch))
        return TensorInfo(_FRAMES[frame], (self.patch, self.patch, CHANNELS, self.width), F32), data

    def _joined(self, at: str, part: str, *shape: int) -> Written:
        """Published blobs quantise the values and not the queries and keys."""
        tensors = [self.tensor(f"{at}attn_{letter}.{part}", *shape) for letter in "qkv"]
        kind = common_type(tensors) if part == "weight" else F32
        info = TensorInfo(f"{at}attn_qkv.{part}", (*shape[:-1], len(tensors) * self.width), kind)
        return info, chain.from_iterable(tensor.data(kind) for tensor in tensors)

    def _deepstack(self) -> Tensors:
        """Ollama numbers these mergers in order, and llama.cpp by the block that they follow."""
        key = "vision.deepstack_visual_indexes"
        blocks = self.block_numbers(key, [])
        if blocks != [number for number in range(self.blocks) if number in blocks]:
            raise self.wrong(key, f"rising numbers below {self.blocks}")
        if f"v.deepstack_merger.{len(blocks)}.norm.weight" in self.stored:
            raise self.wrong(key, "a block for each tensor v.deepstack_merger.N.norm.weight")
        for index, number in enumerate(blocks):
            source, target = f"v.deepstack_merger.{index}.", f"v.deepstack.{number}."
            yield from self.norm(source + "norm", target + "norm", self.width * _MERGE**2)
            yield from self.merger((source + "linear_fc1", source + "linear_fc2"), (target + "fc1", target + "fc2"))
