"""Gemma 3: SigLIP, whose patches are pooled to a fixed number of rows."""

import math

from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.library.projector.view import Tensors, View


class Gemma3(View):
    projector_type = "gemma3"
    up = "mlp.fc1"

    def keys(self) -> dict[str, Value]:
        size, tokens = self.count("vision.image_size"), self.count("mm.tokens_per_image", 256)
        scale = size // self.patch // math.isqrt(tokens)
        if not scale or (size // self.patch) ** 2 != scale**2 * tokens:
            raise self.wrong("mm.tokens_per_image", f"a square that {size // self.patch} patches a side are pooled to")
        return {"image_size": size, "projector.scale_factor": scale}

    def outer(self) -> Tensors:
        positions = (self.count("vision.image_size") // self.patch) ** 2
        yield self.patches("v.patch_embedding.weight")
        yield self.floats("v.patch_embedding.bias", "v.patch_embd.bias", self.width)
        yield self.floats("v.position_embedding.weight", "v.position_embd.weight", self.width, positions)
        yield from self.norm("v.post_layernorm", "v.post_ln")
        # Ollama has added the 1 of Gemma's norms.
        yield self.floats("mm.mm_soft_emb_norm.weight", "mm.soft_emb_norm.weight", self.width)
        # The graph transposes this matrix, which it cannot do to quantised blocks.
        yield self.floats("mm.mm_input_projection.weight", "mm.input_projection.weight", self.text_width, self.width)

    def block(self, at: str) -> Tensors:
        yield from self.norm(at + "layer_norm1", at + "ln1")
        yield from self.attention(at, "attn_output")
        yield from self.norm(at + "layer_norm2", at + "ln2")
        yield from self.feed_forward(at, "mlp.fc2", guessed=True)
