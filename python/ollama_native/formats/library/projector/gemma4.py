"""Gemma 4, whose image encoder has llama.cpp's names already. Its audio encoder is left out."""

from ollama_native.errors import ModelFileError
from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.library.projector.view import CHANNELS, Tensors, View

_CLAMPS = ("input_min", "input_max", "output_min", "output_max")
_MOST_ROWS = 1120
"""That llama.cpp gives an image."""


class Gemma4(View):
    projector_type = "gemma4v"
    up = "ffn_up"
    mean, std = [0.0] * CHANNELS, [1.0] * CHANNELS
    biased = False
    rms_norms = True

    def keys(self) -> dict[str, Value]:
        self.check_rope(base=100)
        scale = self.count("vision.projector.scale_factor", 3)
        positions = self.tensor("v.position_embd.weight", self.width, None, 2).shape[1]
        if positions < _MOST_ROWS * scale:
            raise ModelFileError(f"tensor v.position_embd.weight has {positions} positions, too few for a long image")
        return {"image_size": 224, "projector.scale_factor": scale}

    def outer(self) -> Tensors:
        yield self.patches("v.patch_embd.weight")
        yield self.floats("v.position_embd.weight", "v.position_embd.weight", self.width, None, 2)
        yield from self.linear("mm.input_projection", "mm.input_projection", self.width, self.text_width)
        # Only the larger models have these, and some blobs keep the checkpoint's names.
        for at in ("v.", "model.vision_tower."):
            if {at + "std_bias", at + "std_scale"} & self.stored.keys():
                yield from (self.floats(at + name, f"v.{name}", self.width) for name in ("std_bias", "std_scale"))
                break

    def block(self, at: str) -> Tensors:
        for name in ("ln1", "attn_post_norm", "ln2", "ffn_post_norm"):
            yield from self.norm(at + name, at + name)
        for name in ("attn_q_norm", "attn_k_norm"):
            yield from self.norm(at + name, at + name, self.width // self.heads)
        yield from self.attention(at, "attn_out")
        yield from self.feed_forward(at, "ffn_down", "ffn_gate")
        yield from self._scalars(at + "out_scale.weight")

    def linear(self, source: str, target: str, inputs: int, outputs: int, biased: bool | None = None) -> Tensors:
        yield from super().linear(source, target, inputs, outputs, biased)
        yield from self._scalars(*(f"{source}.{clamp}" for clamp in _CLAMPS))

    def _scalars(self, *names: str) -> Tensors:
        return (self.floats(name, name, 1) for name in names if name in self.stored)
