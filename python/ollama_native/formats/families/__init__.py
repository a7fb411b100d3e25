"""The families that can be converted, one file each."""

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.bert import Bert
from ollama_native.formats.families.embedding_gemma import EmbeddingGemma
from ollama_native.formats.families.family import Family
from ollama_native.formats.families.gemma3 import Gemma3
from ollama_native.formats.families.glm4_moe_lite import Glm4MoeLite
from ollama_native.formats.families.gpt2 import Gpt2
from ollama_native.formats.families.gpt_oss import GptOss
from ollama_native.formats.families.llama import Llama
from ollama_native.formats.families.mistral import Mistral, Mistral3
from ollama_native.formats.families.qwen2 import Qwen2
from ollama_native.formats.families.qwen2_5_vl import Qwen25Vl
from ollama_native.formats.families.qwen3 import Qwen3
from ollama_native.formats.families.qwen3_5 import Qwen35, Qwen35Moe
from ollama_native.formats.families.qwen3_moe import Qwen3Moe
from ollama_native.formats.families.qwen3_next import Qwen3Next
from ollama_native.formats.families.qwen3_vl import Qwen3Vl, Qwen3VlMoe
from ollama_native.formats.families.smolvlm import SmolVlm

_FAMILIES: tuple[type[Family], ...] = (
    Llama,
    Mistral,
    Mistral3,
    SmolVlm,
    EmbeddingGemma,
    Gemma3,
    Qwen2,
    Qwen25Vl,
    Qwen3,
    Qwen3Moe,
    Qwen3Vl,
    Qwen3VlMoe,
    Qwen3Next,
    Qwen35,
    Qwen35Moe,
    GptOss,
    Glm4MoeLite,
    Gpt2,
    Bert,
)


def has_family(checkpoint: Checkpoint) -> bool:
    return any(family.covers(checkpoint, checkpoint.architecture) for family in _FAMILIES)


def family_of(checkpoint: Checkpoint) -> Family:
    stated = checkpoint.architecture
    for family in _FAMILIES:
        if family.covers(checkpoint, stated):
            return family(checkpoint)
    supported = ", ".join(dict.fromkeys(family.architectures[0] for family in _FAMILIES))
    raise checkpoint.error(f'unknown architecture "{stated}"; use a GGUF file of it, as only {supported} are converted')
