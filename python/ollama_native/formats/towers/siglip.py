"""SigLIP: a plain vision transformer over square images of one size."""

from collections.abc import Iterator
from typing import ClassVar

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.family import Family, Weight
from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.towers.tower import Tower


class Siglip(Tower):
    prefix: ClassVar[str]
    """Of the transformer's tensors, as `source_name` spells them."""

    def __init__(self, checkpoint: Checkpoint, text: Family) -> None:
        super().__init__(checkpoint, text)
        self.require("hidden_act", "gelu_pytorch_tanh")
        self.image_size = self.count("image_size")
        self.patches_a_side = self.image_size // self.patch_size  # The 2.2B SmolVLMs leave 6 pixels over.
        self.refuse_square_feed_forward()

    def metadata(self) -> dict[str, Value]:
        return super().metadata() | {
            "clip.use_gelu": True,
            "clip.vision.image_size": self.image_size,
            "clip.vision.attention.layer_norm_epsilon": float(self.setting("layer_norm_eps", 1e-6)),
        }

    def merging(self, side: int) -> dict[str, Value]:
        """The metadata of a projector that makes one token of each square of so many patches a side."""
        if not 0 < side <= self.patches_a_side or self.patches_a_side % side:
            reason = f"{self.patches_a_side} patches a side do not divide into squares of {side} patches"
            raise self.checkpoint.error(reason)
        return {"clip.vision.projector.scale_factor": side}

    def weights(self) -> Iterator[Weight]:
        width, embeddings = self.width, f"{self.prefix}.embeddings"
        kernel, positions = (width, 3, self.patch_size, self.patch_size), (self.patches_a_side**2, width)
        yield Weight("v.patch_embd.weight", f"{embeddings}.patch_embedding.weight", kernel, keep_f32=True)
        yield Weight("v.patch_embd.bias", f"{embeddings}.patch_embedding.bias", (width,))
        yield Weight("v.position_embd.weight", f"{embeddings}.position_embedding.weight", positions, keep_f32=True)
        for layer in range(self.layers):
            for ours, theirs, shape in (
                ("ln1", "layer_norm1", (width,)),
                *((f"attn_{role}", f"self_attn.{role}_proj", (width, width)) for role in ("q", "k", "v", "out")),
                ("ln2", "layer_norm2", (width,)),
                ("ffn_up", "mlp.fc1", (self.hidden_width, width)),
                ("ffn_down", "mlp.fc2", (width, self.hidden_width)),
            ):
                yield from self.biased(
                    f"v.blk.{layer}.{ours}", f"{self.prefix}.encoder.layers.{layer}.{theirs}", *shape
                )
        yield from self.biased("v.post_ln", f"{self.prefix}.post_layernorm", width)
