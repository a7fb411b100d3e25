"""The dry run, which builds a model's graph and cache without memory behind them and adds up their sizes."""

from dataclasses import dataclass

from ollama_native import machine, settings
from ollama_native.errors import InvalidRequestError, ModelFileError
from ollama_native.estimate import CPU, Estimate, Need, Window
from ollama_native.native import core
from ollama_native.options import LoadOptions
from ollama_native.planning.drafts import plan_draft
from ollama_native.planning.projector import ProjectorPlan, plan_projector
from ollama_native.planning.shape import choose_shape, default_windows
from ollama_native.planning.source import Plan, Source

PROCESS_BYTES = 50_000_000
"""Python, NumPy and the native libraries."""


@dataclass(frozen=True)
class DryRun:
    plan: Plan
    draft: tuple[Source, Plan] | None
    projector: ProjectorPlan | None
    blindness: str
    """Why its projector cannot be used, if it has such a one. It still reads text."""
    estimate: Estimate


def dry_run(source: Source, options: LoadOptions) -> DryRun:
    outline = source.outline()
    vram = {gpu.name: gpu.total_bytes - settings.gpu_overhead_bytes() for gpu in outline.gpus()}
    # A default that is too long for the GPUs even when they are empty gives way to the next.
    for default_tokens in default_windows(sum(vram.values())):
        run = _measure(source, outline, options, Window(default_tokens, outline.n_ctx_train))
        if options.num_ctx or all(run.estimate.on(gpu) <= size for gpu, size in vram.items()):
            break
    return run


def _measure(source: Source, outline: core.Model, options: LoadOptions, window: Window) -> DryRun:
    shape = choose_shape(outline, options, window.tokens(options.num_ctx), embeds=source.embeds, ranks=source.ranks)
    projector, blindness, draft, omissions = None, "", None, []
    try:
        projector = plan_projector(source, outline, shape)
    except ModelFileError as error:
        omissions.append(blindness := str(error))
    plan = source.measure(outline, projector.widened(shape) if projector else shape)
    try:
        draft = plan_draft(source, outline, shape, options)
    except (InvalidRequestError, ModelFileError) as error:
        # Drafting changes no reply, so only a draft model that was asked for by name is worth failing for.
        if options.draft_model:
            raise
        omissions.append(f"{source.spec.name} runs without its DRAFT: {error}")
    free = {gpu.name: gpu.free_bytes - settings.gpu_overhead_bytes() for gpu in outline.gpus()}
    free[CPU] = machine.available_memory()
    parts = [{CPU: Need(working=PROCESS_BYTES)}, plan.needs, draft[1].needs if draft else {}]
    parts.append(projector.needs if projector else {})
    estimate = Estimate(
        name=source.spec.name + (f" with the draft model {draft[0].spec.name}" if draft else ""),
        window=window,
        num_ctx=shape.num_ctx,
        needs={device: sum((part.get(device, Need()) for part in parts), Need()) for device in free},
        free=free,
        swap_bytes=machine.spare_swap(),
        offloaded=not plan.on_cpu and source.all_layers_asked_for,
        remedies=("lower OLLAMA_NUM_PARALLEL",) * (shape.windows > 1)
        + ("unset draft_model",) * bool(options.draft_model),
        omissions=tuple(omissions),
    )
    return DryRun(plan, draft, projector, blindness, estimate)
