"""Gemma 3: SigLIP, whose patches are averaged in squares, normed and projected."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.family import Family, Weight
from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.towers.siglip import Siglip

_BILINEAR = 2


class Gemma3Tower(Siglip):
    name = "gemma3"
    architectures = ("Gemma3ForConditionalGeneration", "gemma3")
    prefix = "vision_tower"
    ignored = r"vision_tower\.head\..*"  # SigLIP's own pooling.
    defaults: ClassVar[Mapping[str, Any]] = {
        "hidden_size": 768,
        "intermediate_size": 3072,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "image_size": 224,
        "patch_size": 16,
    }

    def __init__(self, checkpoint: Checkpoint, text: Family) -> None:
        super().__init__(checkpoint, text)
        self.require_preprocessing("resample", _BILINEAR)
        self.require_preprocessing("size", {"height": self.image_size, "width": self.image_size})

    def source_name(self, stored_name: str) -> str:
        return super().source_name(stored_name).replace(".vision_model.", ".")

    def metadata(self) -> dict[str, Value]:
        tokens = self.checkpoint.config.get("mm_tokens_per_image", 256)
        side = self.patches_a_side // math.isqrt(tokens)
        if side**2 * tokens != self.patches_a_side**2:
            raise self.checkpoint.error(f"{self.patches_a_side**2} patches do not make {tokens} tokens")
        return super().metadata() | self.merging(side)

    def weights(self) -> Iterator[Weight]:
        yield from super().weights()
        norm, matrix = (f"multi_modal_projector.mm_{name}weight" for name in ("soft_emb_norm.", "input_projection_"))
        # Like the text model's norms, and unlike SigLIP's, this one is stored as its difference from one.
        yield Weight("mm.soft_emb_norm.weight", norm, (self.width,), transform=lambda values: values + 1)
        # llama.cpp transposes it as it runs, which not every backend can do in BF16.
        yield Weight("mm.input_projection.weight", matrix, (self.width, self.text.width), keep_f32=True)
