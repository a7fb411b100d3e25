"""A model's files, and the calls that read them. Each raises errors that name the model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ollama_native.errors import InvalidRequestError, ModelFileError, NotEnoughMemoryError
from ollama_native.estimate import CPU, Need
from ollama_native.formats.gguf_file import read_header
from ollama_native.formats.library.text import translate
from ollama_native.formats.library.view import View
from ollama_native.formats.purpose import purpose
from ollama_native.native import core
from ollama_native.normalizer import Normalizer
from ollama_native.options import LoadOptions
from ollama_native.planning.placement import Placement
from ollama_native.planning.shape import Shape
from ollama_native.planning.table import Table
from ollama_native.refusals import check_architecture
from ollama_native.request import ModelSpec

_FLOAT_BYTES = 4
_VOCABULARY_BYTES_PER_TOKEN = 400
"""Its text, the tables that find it and its merge, in llama.cpp and in the engine."""


@dataclass(frozen=True)
class Plan:
    """What a dry run found."""

    shape: Shape
    placement: Placement
    needs: dict[str, Need]
    """By device."""
    checkpoint_bytes: int
    layouts: dict[str, int]
    is_mostly_packed: bool
    """Whether most of the CPU's weights are rearranged for fast kernels."""


class Source:
    def __init__(self, spec: ModelSpec, options: LoadOptions) -> None:
        self.headers = [read_header(path) for path in spec.weights]
        view = translate(self.headers)
        _check_architecture(spec, view)
        self.spec = spec
        self.metadata = view.metadata
        """As llama.cpp sees it, which for a file of Ollama's library is not as `headers` have it."""
        self.table = Table(view, self.headers) if view.is_translated else None
        self.embeds, self.ranks = purpose(self.metadata, view.tensors)
        self.normalizer = Normalizer(self.metadata)
        self.tensor_bytes = {name: tensor.info.size for name, tensor in view.tensors.items()}
        self._attached_bytes = sum(map(_tensor_bytes, spec.adapters))
        self._use_mmap = options.use_mmap
        self._model = partial(
            core.Model,
            self.table.paths if self.table else spec.weights,
            flags=self.normalizer.overrides,
            adapters=spec.adapters,
            table=self.table.native if self.table else None,
        )

    def outline(self, placement: Placement) -> core.Model:
        """The model without its weights."""
        with explained(self.spec):
            outline = self._read(placement, dry_run=True)
        if outline.is_diffusion or (outline.has_encoder and not self.embeds):
            raise ModelFileError(
                f"{self.spec.name} is an encoder-decoder or diffusion model, and these are not supported"
            )
        return outline

    def measure(self, outline: core.Model, placement: Placement, shape: Shape) -> Plan:
        with explained(self.spec):
            shape, trial = _try_shape(shape, outline)
            needs = {CPU: Need()} | {device: Need(*sizes) for device, sizes in trial.memory().items()}
            layouts = trial.weight_layouts()
        is_mostly_packed = 2 * layouts.get("file", 0) < needs[CPU].weights
        if placement.gpus and is_mostly_packed and shape.borrows_gpu:
            # Packed matrices cannot move, so only the norms and biases between them would go to the GPU and back.
            return self.measure(outline, placement, replace(shape, borrows_gpu=False))
        # As much again as the cache, which has a state for each sequence.
        checkpoints = sum(need.cache for need in needs.values()) if outline.is_recurrent else 0
        needs[CPU] += Need(cache=checkpoints, working=_host_bytes(outline, shape))
        # A dry run reads no adapter. It goes where most of the weights are.
        needs[max(needs, key=lambda device: needs[device].weights)] += Need(weights=self._attached_bytes)
        return Plan(shape, placement, needs, checkpoints, layouts, is_mostly_packed)

    def load(self, plan: Plan, threads: core.Threads | None = None) -> tuple[core.Model, core.Context]:
        # Fast CPU kernels keep a rearranged copy of their weights. Mapping the file as well would hold those twice.
        with explained(self.spec, "its weights"):
            model = self._read(plan.placement, use_mmap=self._use_mmap and not plan.is_mostly_packed)
        if self.table:
            self.table.check_current()
        with explained(self.spec, f"the cache and buffers for num_ctx {plan.shape.num_ctx}"):
            return model, plan.shape.create(model, threads)

    def _read(self, placement: Placement, *, dry_run: bool = False, use_mmap: bool = False) -> core.Model:
        # With every layer on a GPU, the CPU has only the token table, and that is better left mapped.
        return self._model(
            gpus=list(placement.gpus),
            cpu_experts=placement.cpu_experts,
            packs=placement.has_cpu_weights,
            dry_run=dry_run,
            use_mmap=use_mmap,
        )


@contextmanager
def explained(spec: ModelSpec, part: str = "its working memory") -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        if isinstance(error, MemoryError) or any(
            words in str(error) for words in ("allocat", "bad_alloc", "of memory")
        ):
            raise NotEnoughMemoryError(
                f"{spec.name} does not fit in memory: {part} could not be allocated ({error}); "
                "lower num_ctx or use a smaller model or type"
            ) from None
        # The binding raises ValueError for an argument, which here comes from an option.
        kind = InvalidRequestError if isinstance(error, ValueError) else ModelFileError
        raise kind(f"{spec.name} cannot be loaded: {error}") from None


def _try_shape(shape: Shape, outline: core.Model) -> tuple[Shape, core.Context]:
    """The cache type is set for all models, and not every model's heads can be quantised."""
    try:
        return shape, shape.create(outline)
    except RuntimeError:
        if shape.cache_type == "f16":
            raise
    return _try_shape(replace(shape, cache_type="f16"), outline)


def _host_bytes(outline: core.Model, shape: Shape) -> int:
    """What llama.cpp leaves out of its own count."""
    rows, width = (shape.num_batch, outline.n_embd) if shape.embeds else (shape.outputs, outline.n_vocab)
    return rows * width * _FLOAT_BYTES + outline.n_vocab * _VOCABULARY_BYTES_PER_TOKEN


def _tensor_bytes(path: Path) -> int:
    return sum(tensor.size for tensor in read_header(path).tensors)


def _check_architecture(spec: ModelSpec, view: View) -> None:
    if view.architecture == "clip":
        inputs = " and ".join(core.projector_inputs(spec.weights[0])) or "media"
        raise ModelFileError(f"{spec.name} is a projector for {inputs}; name the language model that goes with it")
    if view.get("general.type") == "adapter":
        raise ModelFileError(f"{spec.name} is a LoRA adapter; name it as the ADAPTER of a Modelfile")
    check_architecture(view.architecture)
    if view.architecture not in core.architectures():
        raise ModelFileError(
            f'{spec.name} has the unknown architecture "{view.architecture}"; '
            "use a GGUF that was made for llama.cpp, or a newer ollama-native"
        )
