"""SmolVLM and Idefics3: SigLIP over tiles of the image and an overview, with squares of patches joined into tokens."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.family import Family, Weight
from ollama_native.formats.families.smolvlm import SmolVlm
from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.towers.siglip import Siglip

_LANCZOS = 1
_MAX_EDGE = 4096  # transformers scales anything larger down to this.


class SmolVlmTower(Siglip):
    name = "idefics3"
    architectures = SmolVlm.architectures
    prefix = "vision_model"
    defaults: ClassVar[Mapping[str, Any]] = {
        "hidden_size": 1152,
        "intermediate_size": 3072,
        "num_hidden_layers": 12,
        "num_attention_heads": 16,
        "image_size": 224,
        "patch_size": 32,
    }

    def __init__(self, checkpoint: Checkpoint, text: Family) -> None:
        super().__init__(checkpoint, text)
        self.require_preprocessing("resample", _LANCZOS)
        self.require_preprocessing("max_image_size", {"longest_edge": self.image_size})
        self.scale = int(checkpoint.config.get("scale_factor", 2))

    def metadata(self) -> dict[str, Value]:
        longest = int(self.preprocessing("size", {"longest_edge": 4 * self.image_size})["longest_edge"])
        if not 0 < longest <= _MAX_EDGE:
            raise self.checkpoint.error(f"longest_edge {longest} of its image processor is not from 1 to {_MAX_EDGE}")
        values = super().metadata() | self.merging(self.scale) | {"clip.vision.preproc_image_size": longest}
        return (
            values if self.preprocessing("do_image_splitting", True) else values | {"clip.vision.preproc_max_tiles": 1}
        )

    def weights(self) -> Iterator[Weight]:
        yield from super().weights()
        shape = (self.text.width, self.width * self.scale**2)
        yield Weight("mm.model.fc.weight", "connector.modality_projection.proj.weight", shape)
