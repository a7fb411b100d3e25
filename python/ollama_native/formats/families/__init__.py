"""The families that can be converted, one file each."""

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.bert import Bert
from ollama_native.formats.families.family import Family
from ollama_native.formats.families.gpt2 import Gpt2
from ollama_native.formats.families.llama import Llama
from ollama_native.formats.families.qwen2 import Qwen2
from ollama_native.formats.families.qwen3 import Qwen3

_FAMILIES: tuple[type[Family], ...] = (Llama, Qwen2, Qwen3, Gpt2, Bert)


def family_of(checkpoint: Checkpoint) -> Family:
    config = checkpoint.config
    stated = (config.get("architectures") or [config.get("model_type")])[0]
    for family in _FAMILIES:
        if stated == family.name or stated in family.architectures:
            if config.get("quantization_config") or config.get("quantization"):
                raise checkpoint.error("its weights are already quantised; use the original model or a GGUF file of it")
            return family(checkpoint)
    supported = ", ".join(family.architectures[0] for family in _FAMILIES)
    raise checkpoint.error(f'unknown architecture "{stated}"; use a GGUF file of it, as only {supported} are converted')
