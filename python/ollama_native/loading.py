"""From a GGUF file to a native model and context, or to one clear reason why not."""

import gc
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ollama_native import settings
from ollama_native.errors import ModelFileError, NotEnoughMemoryError
from ollama_native.estimate import CPU, Claims, Estimate, MakeRoom
from ollama_native.jinja import JinjaTemplate
from ollama_native.native import core, kernels, warn_of_unusable_gpus
from ollama_native.options import LoadOptions
from ollama_native.planning.dry_run import DryRun, Planner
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
    if options.num_gpu != 0:
        warn_of_unusable_gpus()
    prompt_cache = _prompt_cache(source)
    planner = Planner(source, options)
    others: Claims | None = ()
    while True:
        run = planner.plan(others or ())
        if (others := make_room(run.estimate)) is not None:
            continue
        run.estimate.log_omissions()
        try:
            return _load(source, run, kernel_set, prompt_cache)
        except NotEnoughMemoryError as error:
            if not planner.back_off(run, str(error)):
                raise
        # From Python 3.12 on, the error's frames form a cycle, which holds the weights that did fit.
        gc.collect()


def _load(source: Source, run: DryRun, kernel_set: str, prompt_cache: "PromptCache | None") -> Loaded:
    spec = source.spec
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
        backend=_describe(run, kernel_set),
        checkpoint_bytes=run.plan.checkpoint_bytes,
        draft=draft,
        size_bytes=run.estimate.size_bytes,
        vram_bytes=run.estimate.vram_bytes,
        saved_prompts=prompt_cache.blocks(model, context, run) if prompt_cache else None,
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


def _prompt_cache(source: Source) -> "PromptCache | None":
    if not (most_bytes := settings.prompt_cache_bytes()):
        return None
    # It imports the store, which would slow every load.
    from ollama_native.planning.prompt_cache import PromptCache

    return PromptCache(source, most_bytes)


def _describe(run: DryRun, kernel_set: str) -> str:
    plan = run.plan
    if kernel_set == "off":
        computing = "llama.cpp's kernels"
    elif 2 * plan.layouts.get(OUR_LAYOUT, 0) > plan.needs[CPU].weights:
        computing = f"ollama-native {kernel_set} kernels"
    else:
        computing = f"llama.cpp's matrix kernels and our {kernel_set} attention"
    if not plan.placement.gpus:
        return f"CPU, {computing}"
    return f"{run.split}, {computing}" if plan.placement.has_cpu_weights else run.split
