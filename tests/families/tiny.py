"""A tiny seeded checkpoint of each family, made by transformers once in a run. Copy one before changing it."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

from ollama_native.native import kernels
from ollama_native.request import ModelSpec
from ollama_native.store.locating import locate
from ollama_native.store.store import Store
from tests.families.compare import Comparison
from tests.families.makers import gemma, others, qwen, smolvlm
from tests.families.makers.parts import store_as_published
from tests.families.oracle import Oracle

_WITH_VISION = [gemma.gemma3, smolvlm.smolvlm, qwen.qwen2_5_vl, qwen.qwen3_vl, qwen.qwen3_vl_moe]
_WITH_VISION += [qwen.qwen3_5, qwen.qwen3_5_moe]
_TEXT_ONLY = [gemma.gemma3_text, qwen.qwen3_moe, qwen.qwen3_next, qwen.qwen3_5_text]
_TEXT_ONLY += [others.gpt_oss, others.glm4_moe_lite, others.mistral, others.gpt2]
_MAKERS = {make.__name__: make for make in (*_WITH_VISION, *_TEXT_ONLY, others.gpt_oss_mxfp4, gemma.embedding_gemma)}

VISION_FAMILIES = [make.__name__ for make in _WITH_VISION]
ONE_OF_EACH_TOWER = ["gemma3", "smolvlm", "qwen2_5_vl", "qwen3_vl"]
FAMILIES = VISION_FAMILIES + [make.__name__ for make in _TEXT_ONLY]
"""Those that write text, from weights that are not quantised."""


@cache
def oracle(name) -> Oracle:
    root = Path(tempfile.mkdtemp(prefix="tiny-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    model = _MAKERS[name](folder := root / name)
    if name in VISION_FAMILIES and kernels() == "off":
        # A tower keeps its BF16, and llama.cpp's own kernels would round all that it multiplies to those eight bits.
        store_as_published(folder, lambda stored_name, tensor: (stored_name, tensor.float()))
    return Oracle(folder, model)


def checkpoint(name) -> Path:
    return oracle(name).folder


@cache
def converted(name, type_name="F32") -> ModelSpec:
    """As a user gets it from the folder, with its projector if it has one."""
    return locate(f"{checkpoint(name)}:{type_name}", Store(checkpoint(name).parent / "store"))


def loaded(name, **options) -> Comparison:
    return Comparison(converted(name), oracle(name), **options)
