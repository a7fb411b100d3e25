"""The dry run, which builds a model's graph and cache without memory behind them and adds up their sizes.

Each placement that is measured costs a parse of the vocabulary. So the first measure, with all on one GPU, predicts
the others, and only the chosen one is measured too.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ollama_native import machine, settings
from ollama_native.errors import InvalidRequestError, ModelFileError, NotEnoughMemoryError
from ollama_native.estimate import CPU, Claims, Estimate, Need, Window
from ollama_native.native import core
from ollama_native.options import LoadOptions
from ollama_native.planning.drafts import Draft
from ollama_native.planning.gpus import Gpu, explain_fault, usable
from ollama_native.planning.placement import RESERVE_BYTES, Choice, Demand, Placement, all_on, choose
from ollama_native.planning.projector import ProjectorPlan, plan_projector
from ollama_native.planning.shape import Shape, choose_shape, default_windows
from ollama_native.planning.source import Plan, Source

PROCESS_BYTES = 50_000_000
"""Python, NumPy and the native libraries."""
_RETRY_SHARES = (0.85, 0.8, 0.7, 0.5, 0)
"""Of what a GPU was asked for in vain, how much it is asked for next."""


@dataclass(frozen=True)
class DryRun:
    plan: Plan
    draft: tuple[Source, Plan] | None
    projector: ProjectorPlan | None
    blindness: str
    """Why its projector cannot be used, if it has such a one. It still reads text."""
    estimate: Estimate
    gpus: Mapping[str, Gpu] = field(default_factory=dict)

    @property
    def split(self) -> str:
        """Where its parts are, in words."""
        placement = self.plan.placement
        if not placement.gpus:
            return "all of it on the CPU"
        parts = [f"{_layers(count)} on {name} ({self.gpus[name].description})" for name, count in placement.gpus]
        left = [_layers(placement.cpu_layers)] * bool(placement.cpu_layers)
        left += [f"the experts of {_layers(placement.cpu_experts)}"] * bool(placement.cpu_experts)
        left += ["the image encoder"] * bool(self.projector and not placement.projector)
        left += ["the draft model"] * bool(self.draft and not placement.draft)
        return "; ".join([*parts, f"{' and '.join(left)} on the CPU"] if left else parts)


class Planner:
    """Plans one load, as often as the memory that it may count on changes."""

    def __init__(self, source: Source, options: LoadOptions) -> None:
        self._source, self._options = source, options
        self._layers = None if options.num_gpu < 0 else options.num_gpu
        self._default_tokens = default_windows(0)[0]
        self._demand: Demand | None = None
        self._outline: tuple[tuple[object, ...], core.Model] | None = None
        self._draft: Draft | None = None
        self._runs: dict[Placement, DryRun] = {}
        self._ceilings: dict[str, int] = {}
        """By GPU, the most that it is believed to have free, after it has refused an allocation."""
        self._refusals = Counter[str]()
        self._failure = ""

    def plan(self, others: Claims = ()) -> DryRun:
        """With the memory that is free now, and if need be with that of the `others`."""
        devices = core.devices() if self._layers != 0 else []
        gpus = [self._as_believed(gpu) for gpu in usable(devices, machine.total_memory(), forced=bool(self._layers))]
        if candidates := self._candidates(gpus):
            choice, run = self._fit(candidates, others)
        else:
            choice, run = Choice(Placement(), {}), self._run(Placement())
        if self._failure and not choice.fits:
            raise NotEnoughMemoryError(f"{self._failure}, or lower num_gpu")
        run = replace(run, gpus={gpu.name: gpu for gpu in gpus})
        silent = tuple(device.name for device in devices if device.is_gpu and not device.total_bytes)
        faults = [f"{device.name} is not used: {explain_fault(device)}" for device in devices if device.fault]
        estimate = replace(
            run.estimate,
            free={gpu.name: gpu.free_bytes - choice.reserve_bytes for gpu in gpus} | {CPU: machine.available_memory()},
            capacity={gpu.name: gpu.total_bytes - choice.reserve_bytes for gpu in gpus},
            shared=tuple(gpu.name for gpu in gpus if gpu.shares_memory),
            is_cramped=choice.is_cramped,
            silent=silent if choice.is_cramped or not candidates else (),
            omissions=(*self._omissions(run, choice), *faults),
        )
        return replace(run, estimate=estimate)

    def back_off(self, failed: DryRun, failure: str) -> bool:
        """Takes note of an allocation that failed, and says whether another plan is worth trying.

        Back ends do not say in one way which device it was, so all that were used get less.
        """
        asked = {gpu: size for gpu in failed.gpus if (size := failed.estimate.on(gpu))}
        if not asked or any(self._refusals[gpu] == len(_RETRY_SHARES) for gpu in asked):
            return False
        reserve = RESERVE_BYTES if self._layers is None else 0
        for gpu, size in asked.items():
            self._ceilings[gpu] = int(size * _RETRY_SHARES[self._refusals[gpu]]) + reserve
            self._refusals[gpu] += 1
        self._failure = failure
        return True

    def _as_believed(self, gpu: Gpu) -> Gpu:
        return replace(gpu, free_bytes=min(gpu.free_bytes, self._ceilings.get(gpu.name, gpu.free_bytes)))

    def _candidates(self, gpus: list[Gpu]) -> list[Gpu]:
        if (index := self._options.main_gpu) < 0 or not gpus:
            return gpus
        if index >= len(gpus):
            choices = " or ".join(f"{number} for {gpu.name}" for number, gpu in enumerate(gpus))
            raise InvalidRequestError(f"main_gpu is {index}; it can be {choices}, or -1 to let the model go anywhere")
        return [gpus[index]]

    def _fit(self, gpus: Sequence[Gpu], others: Claims) -> tuple[Choice, DryRun]:
        demand = self._demand = self._demand or self._survey(gpus)
        misjudged: dict[str, int] = {}  # What a measure found beyond the prediction.
        while True:
            doubted = [_less(gpu, misjudged.get(gpu.name, 0)) for gpu in gpus]
            choice = choose(demand, doubted, layers=self._layers, spread=settings.spreads(), others=others)
            run, predicted = self._run(choice.placement), demand.by_gpu(choice.placement)
            room = {gpu: choice.room[gpu] + misjudged.get(gpu, 0) for gpu in predicted}
            over = [gpu for gpu in room if run.estimate.on(gpu) > room[gpu]]
            if not over or not choice.fits:
                if not choice.is_cramped:
                    run = self._widened(run, room | {CPU: machine.available_memory()})
                return choice, run
            # That rules this placement out.
            misjudged |= {gpu: run.estimate.on(gpu) - predicted[gpu] for gpu in over}

    def _widened(self, run: DryRun, room: Mapping[str, int]) -> DryRun:
        """With the largest batch for which the same devices have room."""
        for shape in run.plan.shape.roomier(self._options) if run.estimate.offloaded else ():
            wider = self._measure(run.plan.placement, shape)
            if all(wider.estimate.on(device) <= size for device, size in room.items()):
                return wider
        return run

    def _survey(self, gpus: Sequence[Gpu]) -> Demand:
        """Measures all of it on the likeliest GPU, and settles the default window."""
        gpu = max(gpus, key=lambda gpu: (not gpu.is_integrated, gpu.free_bytes)).name
        outline = self._source.outline(all_on(gpu))
        whole = Placement(((gpu, outline.n_layer),), projector=gpu, draft=gpu)
        self._outline = _layout(whole), outline
        empty = [replace(each, free_bytes=each.total_bytes) for each in gpus]
        # An integrated GPU adds nothing to a dedicated one.
        dedicated = [each for each in gpus if not each.is_integrated] or gpus
        # A default that is too long for the GPUs even when they are empty gives way to the next.
        for tokens in default_windows(sum(each.total_bytes for each in dedicated)):
            self._default_tokens = tokens
            run = self._measure(whole)
            demand = replace(
                Demand.of(run.plan.needs.get(gpu, Need()), outline.n_layer, self._source.tensor_bytes),
                projector=run.projector.needs[gpu].total if run.projector else 0,
                draft=run.draft[1].needs[gpu].total if run.draft else 0,
            )
            if self._options.num_ctx or not choose(demand, empty, layers=self._layers).is_cramped:
                break
        self._runs = {run.plan.placement: run}
        return demand

    def _run(self, placement: Placement) -> DryRun:
        if placement not in self._runs:
            self._runs[placement] = self._measure(placement)
        return self._runs[placement]

    def _measure(self, placement: Placement, shape: Shape | None = None) -> DryRun:
        """Its estimate does not yet know what is free."""
        source, options = self._source, self._options
        if not self._outline or self._outline[0] != _layout(placement):
            self._outline = _layout(placement), source.outline(placement)
        outline = self._outline[1]
        window = Window(self._default_tokens, outline.n_ctx_train)
        num_ctx = window.tokens(options.num_ctx)
        shape = shape or choose_shape(outline, options, num_ctx, embeds=source.embeds, ranks=source.ranks)
        projector, blindness, draft, omissions = None, "", None, []
        try:
            projector = plan_projector(source, shape, placement.projector)
        except ModelFileError as error:
            omissions.append(blindness := str(error))
        plan = source.measure(outline, placement, projector.widened(shape) if projector else shape)
        try:
            if source.spec.draft:
                self._draft = self._draft or Draft(source.spec.draft, source, outline, options)
                draft = self._draft.source, self._draft.plan(shape, placement.draft)
        except (InvalidRequestError, ModelFileError) as error:
            # Drafting changes no reply, so only a draft model that was asked for by name is worth failing for.
            if options.draft_model:
                raise
            omissions.append(f"{source.spec.name} runs without its DRAFT: {error}")
        placement = replace(
            placement, projector=placement.projector if projector else None, draft=placement.draft if draft else None
        )
        parts = [{CPU: Need(working=PROCESS_BYTES)}, plan.needs, draft[1].needs if draft else {}]
        parts.append(projector.needs if projector else {})
        devices = dict.fromkeys(device for part in parts for device in part)
        left_behind = (projector and not placement.projector) or (draft and not placement.draft)
        estimate = Estimate(
            name=source.spec.name + (f" with the draft model {draft[0].spec.name}" if draft else ""),
            window=window,
            num_ctx=shape.num_ctx,
            needs={device: sum((part.get(device, Need()) for part in parts), Need()) for device in devices},
            free={},
            swap_bytes=machine.spare_swap(),
            offloaded=not (placement.has_cpu_weights or left_behind),
            remedies=("lower OLLAMA_NUM_PARALLEL",) * (shape.windows > 1)
            + ("unset draft_model",) * bool(options.draft_model),
            omissions=tuple(omissions),
        )
        return DryRun(replace(plan, placement=placement), draft, projector, blindness, estimate)

    def _omissions(self, run: DryRun, choice: Choice) -> tuple[str, ...]:
        name = self._source.spec.name
        if self._failure:  # The rest was said before the first try.
            return (f"{name} is loaded again with {run.split}, after this: {self._failure}",)
        if choice.is_cramped and not run.estimate.offloaded:
            ways = "a lower num_ctx or a smaller type would leave less there"
            return (*run.estimate.omissions, f"{name} does not fit in GPU memory, and runs with {run.split}; {ways}")
        return run.estimate.omissions


def _layout(placement: Placement) -> tuple[object, ...]:
    """What an outline depends on."""
    return placement.gpus, placement.cpu_experts


def _less(gpu: Gpu, size: int) -> Gpu:
    return replace(gpu, free_bytes=gpu.free_bytes - size, total_bytes=gpu.total_bytes - size)


def _layers(count: int) -> str:
    return f"{count} layer" + "s" * (count != 1)
