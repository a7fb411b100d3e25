"""Mistral 3's Pixtral: images keep their shape, positions are rotary, and a break token follows each row."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.family import Family, Rows, Weight
from ollama_native.formats.families.llama import pair_up
from ollama_native.formats.gguf_values import CLIP_MEAN, CLIP_STD
from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.towers.tower import Tower

_BICUBIC = 3
_ROPE_BASE = 10_000  # llama.cpp has no key for it.
_TABLE = "embed_tokens.weight"


class Pixtral(Tower):
    name = "pixtral"
    architectures = ("Mistral3ForConditionalGeneration", "mistral3")
    borrowed = (_TABLE,)
    defaults: ClassVar[Mapping[str, Any]] = {
        "hidden_size": 1024,
        "intermediate_size": 4096,
        "num_hidden_layers": 24,
        "num_attention_heads": 16,
        "image_size": 1024,
        "patch_size": 16,
        "hidden_act": "gelu",
    }
    preprocessor_defaults: ClassVar[Mapping[str, Any]] = {"image_mean": CLIP_MEAN, "image_std": CLIP_STD}

    def __init__(self, checkpoint: Checkpoint, text: Family) -> None:
        super().__init__(checkpoint, text)
        self.require("hidden_act", "silu", "gelu")
        self.require("rope_theta", _ROPE_BASE)
        self.require(
            "rope_parameters", *({"rope_theta": _ROPE_BASE, "rope_type": kind} for kind in ("default", "axial"))
        )
        self.require_preprocessing("resample", _BICUBIC)
        for key, usual in ("projector_hidden_act", "gelu"), ("vision_feature_layer", -1):
            if checkpoint.config.get(key, usual) != usual:
                raise checkpoint.error(f"{key} {checkpoint.config[key]!r:.40} in config.json is not supported")
        self.merged = int(checkpoint.config.get("spatial_merge_size", 2))
        ids = {token["content"]: token["id"] for token in checkpoint.json("tokenizer.json").get("added_tokens", ())}
        self.row_break: int = ids.get("[IMG_BREAK]", -1)
        if not 0 <= self.row_break < text.vocab_size:
            raise checkpoint.error("its tokenizer has no [IMG_BREAK]")

    def metadata(self) -> dict[str, Value]:
        size = self.count("image_size")
        return super().metadata() | {
            f"clip.use_{self.setting('hidden_act')}": True,
            "clip.vision.image_size": size,
            "clip.vision.preproc_image_size": int(self.preprocessing("size", {"longest_edge": size})["longest_edge"]),
            "clip.vision.spatial_merge_size": self.merged,
            "clip.vision.attention.layer_norm_epsilon": 1e-5,
        }

    def weights(self) -> Iterator[Weight]:
        width, out, kernel = self.width, self.text.width, (self.width, 3, self.patch_size, self.patch_size)
        yield Weight("v.patch_embd.weight", "vision_tower.patch_conv.weight", kernel, keep_f32=True)
        yield Weight("v.pre_ln.weight", "vision_tower.ln_pre.weight", (width,))
        for layer in range(self.layers):
            yield from self._block(f"v.blk.{layer}", f"vision_tower.transformer.layers.{layer}")
        for ours, theirs, shape in (
            ("input_norm", "norm", (width,)),
            ("patch_merger", "patch_merger.merging_layer", (width, width * self.merged**2)),
            ("1", "linear_1", (out, width)),
            ("2", "linear_2", (out, out)),
        ):
            weight, bias = self.biased(f"mm.{ours}", f"multi_modal_projector.{theirs}", *shape)
            yield weight
            if ours.isdigit() and self.checkpoint.config.get("multimodal_projector_bias"):
                yield bias
        row = Rows(_TABLE, (self.text.vocab_size, out), [range(self.row_break, self.row_break + 1)])
        yield Weight("v.token_embd.img_break", row, (out,))

    def _block(self, target: str, source: str) -> Iterator[Weight]:
        width, head = self.width, self.width // self.heads
        for ours, theirs, shape in (
            ("ln1", "attention_norm", (width,)),
            *((f"attn_{role}", f"attention.{role[0]}_proj", (width, width)) for role in ("q", "k", "v", "out")),
            ("ln2", "ffn_norm", (width,)),
            ("ffn_gate", "feed_forward.gate_proj", (self.hidden_width, width)),
            ("ffn_up", "feed_forward.up_proj", (self.hidden_width, width)),
            ("ffn_down", "feed_forward.down_proj", (width, self.hidden_width)),
        ):
            weight = Weight(f"{target}.{ours}.weight", f"{source}.{theirs}.weight", shape)
            rotated = ours in ("attn_q", "attn_k")
            yield replace(weight, transform=partial(pair_up, head_width=head), row_group=head) if rotated else weight
