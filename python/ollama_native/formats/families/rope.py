"""Rotary position settings, from both of the layouts that config.json has had."""

import math

import numpy as np

from ollama_native.formats.families.family import Family, Floats
from ollama_native.formats.gguf_writer import Value


class Rope:
    def __init__(self, family: Family) -> None:
        self._family = family
        settings = family.setting("rope_scaling") or family.setting("rope_parameters") or {}
        self.settings = settings.get("full_attention", settings)
        self.kind: str = self.settings.get("rope_type") or self.settings.get("type") or "default"
        self.base = self._number("rope_theta", family.setting("rope_theta", 10000))
        self.factor = self._number("factor", 1)
        self.original_positions = int(self._number("original_max_position_embeddings", family.positions))

    def hyperparameters(self) -> dict[str, Value]:
        values: dict[str, Value] = {"rope.freq_base": self.base}
        if self.kind in ("linear", "yarn"):
            values |= {"rope.scaling.type": self.kind, "rope.scaling.factor": self.factor}
        return values | self._yarn() if self.kind == "yarn" else values

    def axes(self, rotated_width: int, usual: list[int]) -> dict[str, Value]:
        """M-RoPE: how many of the pairs turn with time, with an image's rows and with its columns."""
        sections, pairs = self.settings.get("mrope_section") or usual, rotated_width // 2
        if len(sections) != 3 or not all(isinstance(n, int) and n > 0 for n in sections) or sum(sections) != pairs:
            reason = f"mrope_section {sections!r:.40} in config.json must share {pairs} pairs among three axes"
            raise self._family.checkpoint.error(reason)
        return {"rope.dimension_sections": [*sections, 0]}

    def llama3_divisors(self, head_width: int) -> Floats:
        """What each frequency is divided by: 1 for the fast ones, `factor` for the slow, and a blend between."""
        low, high = self._number("low_freq_factor", 1), self._number("high_freq_factor", 4)
        frequencies = self.base ** (-np.arange(0, head_width, 2) / head_width)
        turns = self.original_positions * frequencies / (2 * math.pi)
        kept = np.interp(turns, [low, high], [0, 1])
        return np.asarray(1 / (kept + (1 - kept) / self.factor), np.float32)

    def _yarn(self) -> dict[str, Value]:
        for key, usual in {"beta_fast": 32, "beta_slow": 1, "truncate": True}.items():
            if self.settings.get(key) not in (None, usual):
                raise self._family.checkpoint.error(f"YaRN with {key} {self.settings[key]} is not supported")
        # transformers states the whole attention scale; llama.cpp takes a multiple of YaRN's usual one.
        growth = 0.1 * math.log(max(self.factor, 1))
        scale = usual_scale = 1 + growth
        if (over := self._number("mscale", 0)) and (under := self._number("mscale_all_dim", 0)):
            scale = (1 + over * growth) / (1 + under * growth)
        return {
            "context_length": max(self._family.positions, int(self.original_positions * self.factor)),
            "rope.scaling.original_context_length": self.original_positions,
            "rope.scaling.attn_factor": self._number("attention_factor", scale) / usual_scale,
        }

    def _number(self, key: str, default: float) -> float:
        return float(self.settings.get(key) or default)
