"""The vision towers that can be converted, one file each."""

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.family import Family
from ollama_native.formats.towers.gemma3 import Gemma3Tower
from ollama_native.formats.towers.pixtral import Pixtral
from ollama_native.formats.towers.qwen2_5_vl import Qwen25VlTower
from ollama_native.formats.towers.qwen3_vl import Qwen3VlTower
from ollama_native.formats.towers.smolvlm import SmolVlmTower
from ollama_native.formats.towers.tower import Tower

_TOWERS: tuple[type[Tower], ...] = (
    Gemma3Tower,
    Pixtral,
    Qwen25VlTower,
    Qwen3VlTower,
    SmolVlmTower,
)


def tower_of(checkpoint: Checkpoint, text: Family) -> Tower | None:
    return next((tower(checkpoint, text) for tower in _TOWERS if checkpoint.architecture in tower.architectures), None)
