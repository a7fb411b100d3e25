"""Llama 4: tiles with a class token, whose patches are shuffled into wider rows."""

from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.library.projector.view import CHANNELS, Tensors, View


class Llama4(View):
    projector_type = "llama4"
    up = "mlp.fc1"

    def keys(self) -> dict[str, Value]:
        self.check_rope()
        return {
            "image_size": self.count("vision.image_size"),
            "attention.layer_norm_epsilon": self.number("vision.layer_norm_epsilon", 1e-5),
            "projector.scale_factor": self._scale(),
        }

    def outer(self) -> Tensors:
        yield self.copy("v.patch_embedding.weight", "v.patch_embd.weight", CHANNELS * self.patch**2, self.width)
        yield self.floats("v.class_embedding", "v.class_embd", self.width)
        yield self.floats("v.positional_embedding_vlm", "v.position_embd.weight", self.width, self._side() ** 2 + 1)
        yield from self.norm("v.layernorm_pre", "v.pre_ln")
        yield from self.norm("v.layernorm_post", "v.post_ln")
        inputs = self.width * self._scale() ** 2
        for index in (1, 2):
            written = self.copy(f"v.vision_adapter.mlp.fc{index}.weight", f"mm.model.mlp.{index}.weight", inputs, None)
            inputs = written[0].shape[1]
            yield written
        yield self.copy("mm.linear_1.weight", "mm.model.fc.weight", inputs, self.text_width)

    def block(self, at: str) -> Tensors:
        yield from self.norm(at + "attn_norm", at + "ln1")
        yield from self.attention(at, "attn_output")
        yield from self.norm(at + "ffn_norm", at + "ln2")
        yield from self.feed_forward(at, "mlp.fc2")

    def _side(self) -> int:
        return self.count("vision.image_size") // self.patch

    def _scale(self) -> int:
        scale = round(1 / self.number("vision.pixel_shuffle_ratio", 0.5))
        if not 0 < scale <= self._side() or self._side() % scale:
            raise self.wrong("vision.pixel_shuffle_ratio", f"one over a divisor of {self._side()}")
        return scale
