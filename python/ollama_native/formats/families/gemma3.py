"""Gemma 3: most layers see only a window of the text, and have a rope of their own."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.decoder import Decoder
from ollama_native.formats.families.family import Weight
from ollama_native.formats.gguf_writer import Value

_USUAL_PERIOD = 6
_LAYERS_OF_27B = 62
_SLIDES = {"sliding_attention": 1, "full_attention": 0}


class Gemma3(Decoder):
    name = "gemma3"
    architectures: ClassVar[tuple[str, ...]] = (
        "Gemma3ForCausalLM",
        "Gemma3ForConditionalGeneration",
        "Gemma3TextModel",
    )
    # llama.cpp would apply YaRN's attention scale to the sliding layers too.
    rope_kinds = ("default", "linear")
    # The published multimodal checkpoints state only what differs from these.
    defaults: ClassVar[Mapping[str, Any]] = {
        "vocab_size": 262_208,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "query_pre_attn_scalar": 256,
        "max_position_embeddings": 131_072,
        "sliding_window": 4096,
        "rope_theta": 1e6,
        "tie_word_embeddings": True,
    }

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.require("hidden_activation", "gelu_pytorch_tanh")
        self.require("attention_bias", False)
        self.require("attn_logit_softcapping", None)
        # llama.cpp has no key for this, and tells it from the number of layers.
        scalar = self.width // self.heads if self.layers == _LAYERS_OF_27B else self.head_width
        self.require("query_pre_attn_scalar", scalar)

    def hyperparameters(self) -> dict[str, Value]:
        values = super().hyperparameters() | self._window()
        if cap := self.setting("final_logit_softcapping"):
            values["final_logit_softcapping"] = float(cap)
        return values

    def _window(self) -> dict[str, Value]:
        slides = [_SLIDES[kind] for kind in self.setting("layer_types", ())]
        slides = slides or self._pattern(self.count("sliding_window_pattern", _USUAL_PERIOD))
        if len(slides) != self.layers:
            raise self.checkpoint.error(f"layer_types in config.json has {len(slides)} of {self.layers} layers")
        rope = self.setting("rope_parameters", {}).get("sliding_attention") or {}
        if rope.get("rope_type", "default") != "default":
            raise self.checkpoint.error("rope scaling in layers with a sliding window is not supported")
        values: dict[str, Value] = {
            "attention.sliding_window": self.count("sliding_window"),
            "rope.freq_base_swa": float(rope.get("rope_theta") or self.setting("rope_local_base_freq", 10_000)),
        }
        if slides != self._pattern(_USUAL_PERIOD):
            values["attention.sliding_window_pattern"] = slides
        return values

    def _pattern(self, period: int) -> list[int]:
        return [int((layer + 1) % period != 0) for layer in range(self.layers)]

    def weights(self) -> Iterator[Weight]:
        for weight in super().weights():
            # Gemma stores by how much a norm's weights differ from one.
            is_norm = weight.target.endswith("_norm.weight")
            yield replace(weight, transform=lambda values: values + 1) if is_norm else weight

    def norms(self, target: str, source: str) -> Iterator[Weight]:
        for ours, theirs in (
            ("attn", "input"),
            ("post_attention", "post_attention"),
            ("ffn", "pre_feedforward"),
            ("post_ffw", "post_feedforward"),
        ):
            yield Weight(f"{target}.{ours}_norm.weight", f"{source}.{theirs}_layernorm.weight", (self.width,))
        yield from self.head_norms(target, source)
