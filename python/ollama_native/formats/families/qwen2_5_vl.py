"""The text model of Qwen2.5-VL: Qwen2.5 with positions on three axes."""

from collections.abc import Mapping
from typing import Any, ClassVar

from ollama_native.formats.families.qwen2 import Qwen2
from ollama_native.formats.gguf_writer import Value


class Qwen25Vl(Qwen2):
    name = "qwen2vl"
    architectures = ("Qwen2_5_VLForConditionalGeneration", "qwen2_5_vl")
    rope_kinds = (*Qwen2.rope_kinds, "mrope")
    defaults: ClassVar[Mapping[str, Any]] = {"rms_norm_eps": 1e-5, "rope_theta": 1e6, "max_window_layers": 80}

    def hyperparameters(self) -> dict[str, Value]:
        return super().hyperparameters() | self.rope.axes(self.head_width, [16, 24, 24])
