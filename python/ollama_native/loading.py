"""From a GGUF file to a native model and context, or to one clear reason why not."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ollama_native import settings
from ollama_native.errors import ModelFileError
from ollama_native.estimate import Estimate, MakeRoom
from ollama_native.jinja import JinjaTemplate
from ollama_native.native import core, kernels
from ollama_native.options import LoadOptions
from ollama_native.planning.dry_run import DryRun, dry_run
from ollama_native.planning.shape import Shape
from ollama_native.planning.source import Source, explained
from ollama_native.printable import harmless
from ollama_native.request import ModelSpec
from ollama_native.tokenizer import Tokenizer

if TYPE_CHECKING:
    from ollama_native.engine.saved.blocks import Blocks
    from ollama_native.planning.prompt_cache import PromptCache

OUR_LAYOUT = "CPU_OLLAMA_NATIVE"


@dataclass(frozen=True)
class Loaded:
    model: core.Model
    context: core.Context
    shape: Shape
    metadata: Mapping[str, Any]
    tokenizer: Tokenizer
    jinja: JinjaTemplate | None
    backend: str
    checkpoint_bytes: int
    """What a recurrent model may spend on saved states."""
    draft: tuple[core.Model, core.Context] | None
    size_bytes: int
    vram_bytes: int
    saved_prompts: "Blocks | None"
    projector: core.Projector | None
    blindness: str
    """Why its projector cannot be used, if it has such a one."""
    image_cache_bytes: int


def load(spec: ModelSpec, options: LoadOptions, make_room: MakeRoom = Estimate.check) -> Loaded:
    source = Source(spec, options)
    kernel_set = kernels()
    prompt_cache = _prompt_cache(source, options)
    run = dry_run(source, options)
    make_room(run.estimate)
    run.estimate.log_omissions()
    model, context = source.load(run.plan)
    draft = run.draft[0].load(run.draft[1], context.threads) if run.draft else None
    projector, blindness = _projector(spec, model, run)
    with explained(spec):
        # llama.cpp does not read this list, which converters write for a model with many ways to end a reply.
        more_end_tokens = source.metadata.get("tokenizer.ggml.eos_token_ids")
        tokenizer = Tokenizer(model, source.normalizer, more_end_tokens if isinstance(more_end_tokens, list) else [])
    return Loaded(
        model=model,
        context=context,
        shape=run.plan.shape,
        metadata=source.metadata,
        tokenizer=tokenizer,
        jinja=JinjaTemplate.of(model, source.metadata),
        backend=_describe(model, kernel_set, run.plan.layouts),
        checkpoint_bytes=run.plan.checkpoint_bytes,
        draft=draft,
        size_bytes=run.estimate.size_bytes,
        vram_bytes=run.estimate.vram_bytes,
        saved_prompts=prompt_cache.blocks(model, context, run.plan) if prompt_cache else None,
        projector=projector,
        blindness=blindness,
        image_cache_bytes=run.projector.cache_bytes if run.projector else 0,
    )


def _projector(spec: ModelSpec, model: core.Model, run: DryRun) -> tuple[core.Projector | None, str]:
    try:
        return run.projector.load(spec, model, run.plan.shape) if run.projector else None, run.blindness
    except ModelFileError as error:  # Only now is it compared with the model.
        logging.getLogger(__package__).warning("%s", harmless(str(error)))
        return None, str(error)


def _prompt_cache(source: Source, options: LoadOptions) -> "PromptCache | None":
    if not (most_bytes := settings.prompt_cache_bytes()):
        return None
    # It imports the store, which would slow every load.
    from ollama_native.planning.prompt_cache import PromptCache

    return PromptCache(source, options, most_bytes)


def _describe(model: core.Model, kernel_set: str, layouts: dict[str, int]) -> str:
    if gpus := model.gpus():
        return ", ".join(f"{gpu.name} ({gpu.description})" for gpu in gpus)
    if kernel_set == "off":
        return "CPU, llama.cpp's kernels"
    if 2 * layouts.get(OUR_LAYOUT, 0) > sum(layouts.values()):
        return f"CPU, ollama-native {kernel_set} kernels"
    return f"CPU, llama.cpp's matrix kernels and our {kernel_set} attention"
