"""From a GGUF file to a native model and context, or to one clear reason why not."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from ollama_native import machine, settings
from ollama_native.errors import InvalidRequestError, ModelFileError, NotEnoughMemoryError
from ollama_native.formats.gguf_file import Header, read_header
from ollama_native.native import core, kernels
from ollama_native.normalizer import Normalizer
from ollama_native.options import LoadOptions
from ollama_native.request import ModelSpec
from ollama_native.tokenizer import JinjaTemplate, Tokenizer

DEFAULT_BATCH_TOKENS = 512
SMALLEST_WINDOW_TOKENS = 4
MOST_SEQUENCES = 256
EMBEDDING_SEQUENCES = 64
RECURRENT_SEQUENCES = 4
"""Each sequence of a recurrent model holds a state of its own, often of 100 MB or more."""
DRAFT_ROWS = 16
"""Rows of logits beyond one for each sequence. A row takes up to 2 MB."""
MOST_PADDING_TOKENS = 512
"""Models of one family pad their vocabularies to different sizes, and give some of the spare tokens different names."""
RANK_POOLING = 4
OUR_LAYOUT = "CPU_OLLAMA_NATIVE"


@dataclass(frozen=True)
class Shape:
    """The sizes of a context."""

    num_ctx: int
    num_batch: int
    sequences: int
    outputs: int
    threads: int
    embeds: bool

    def create(self, model: core.Model, threads: core.Threads | None = None) -> core.Context:
        return core.Context(
            model,
            n_ctx=self.num_ctx,
            n_batch=self.num_batch,
            n_seq=self.sequences,
            n_outputs=self.outputs,
            threads=threads or self.threads,
            embeddings=self.embeds,
        )


@dataclass(frozen=True)
class Loaded:
    model: core.Model
    context: core.Context
    shape: Shape
    tokenizer: Tokenizer
    jinja: JinjaTemplate | None
    backend: str
    checkpoint_bytes: int
    """What a recurrent model may spend on saved states."""
    draft: tuple[core.Model, core.Context] | None


@dataclass(frozen=True)
class _Plan:
    """What a dry run found."""

    shape: Shape
    gpus: list[core.Device]
    needs: dict[str, tuple[int, int, int]]
    """Bytes of weights, cache and compute buffers, by device."""
    checkpoint_bytes: int
    layouts: dict[str, int]


class _Source:
    """A model's files. Each method raises errors that name the model."""

    def __init__(self, spec: ModelSpec, options: LoadOptions) -> None:
        headers = [read_header(path) for path in spec.weights]
        self.spec = spec
        self.embeds = _check_kind(spec, headers[0])
        self.metadata = headers[0].metadata
        self.normalizer = Normalizer(self.metadata)
        self._use_mmap = options.use_mmap
        self._read = partial(
            core.Model,
            spec.weights,
            gpu_layers=options.num_gpu,
            main_gpu=options.main_gpu,
            flags=self.normalizer.overrides,
        )

    def outline(self) -> core.Model:
        """The model without its weights."""
        with _explained(self.spec):
            outline = self._read(dry_run=True)
        if outline.is_diffusion or (outline.has_encoder and not self.embeds):
            raise ModelFileError(
                f"{self.spec.name} is an encoder-decoder or diffusion model, and these are not supported"
            )
        return outline

    def measure(self, outline: core.Model, shape: Shape) -> _Plan:
        with _explained(self.spec):
            trial = shape.create(outline)
            needs = trial.memory()
            # As much again as the cache, which has a state for each sequence.
            checkpoints = sum(cache for _, cache, _ in needs.values()) if outline.is_recurrent else 0
            return _Plan(shape, outline.gpus(), needs, checkpoints, trial.weight_layouts())

    def load(self, plan: _Plan, threads: core.Threads | None = None) -> tuple[core.Model, core.Context]:
        # Fast CPU kernels keep a rearranged copy of their weights. Mapping the file as well would hold those twice.
        mostly_copied = not plan.gpus and 2 * plan.layouts.get("file", 0) < sum(plan.layouts.values())
        with _explained(self.spec):
            model = self._read(use_mmap=self._use_mmap and not mostly_copied)
            return model, plan.shape.create(model, threads)


def load(spec: ModelSpec, options: LoadOptions) -> Loaded:
    source = _Source(spec, options)
    kernel_set = kernels()
    outline = source.outline()
    plan = source.measure(outline, _shape(outline, options, embeds=source.embeds))
    draft_source = _Source(spec.draft, options) if spec.draft else None
    draft_plans = [_plan_draft(draft_source, source, outline, plan.shape)] if draft_source else []
    del outline
    _check_memory(spec, [plan, *draft_plans])
    model, context = source.load(plan)
    draft = draft_source.load(draft_plans[0], context.threads) if draft_source else None
    with _explained(spec):
        # llama.cpp does not read this list, which converters write for a model with many ways to end a reply.
        more_end_tokens = source.metadata.get("tokenizer.ggml.eos_token_ids")
        tokenizer = Tokenizer(model, source.normalizer, more_end_tokens if isinstance(more_end_tokens, list) else [])
    template = source.metadata.get("tokenizer.chat_template")
    jinja = JinjaTemplate(model, template) if template and isinstance(template, str) else None
    backend = _describe(model, kernel_set, plan.layouts)
    return Loaded(model, context, plan.shape, tokenizer, jinja, backend, plan.checkpoint_bytes, draft)


def _plan_draft(draft: _Source, target: _Source, target_outline: core.Model, shape: Shape) -> _Plan:
    outline = draft.outline()
    if obstacle := _drafting_obstacle(target, target_outline) or _drafting_obstacle(draft, outline):
        raise InvalidRequestError(
            f"{draft.spec.name} cannot draft for {target.spec.name}: {obstacle}; unset draft_model"
        )
    if difference := _vocabulary_difference(outline, target_outline):
        raise InvalidRequestError(
            f"{draft.spec.name} cannot draft for {target.spec.name}: their vocabularies differ ({difference}); "
            "set draft_model to a smaller model of the same family"
        )
    return draft.measure(outline, replace(shape, outputs=shape.sequences))


def _drafting_obstacle(source: _Source, outline: core.Model) -> str:
    if source.embeds:
        return f"{source.spec.name} is an embedding model"
    return f"{source.spec.name} is recurrent, and so cannot take back a wrong guess" if outline.is_recurrent else ""


def _vocabulary_difference(first: core.Model, second: core.Model) -> str:
    if abs(first.n_vocab - second.n_vocab) > MOST_PADDING_TOKENS:
        return f"{first.n_vocab} tokens against {second.n_vocab}"
    first_piece, second_piece = core.Tokenizer(first).piece, core.Tokenizer(second).piece
    shared = range(min(first.n_vocab, second.n_vocab))
    different = [token for token in shared if first_piece(token) != second_piece(token)]
    if len(different) <= min(MOST_PADDING_TOKENS, len(shared) // 100):
        return ""
    return f"token {different[0]} is {first_piece(different[0])!r} against {second_piece(different[0])!r}"


def _check_kind(spec: ModelSpec, header: Header) -> bool:
    """Refuse what cannot be run, and return whether the model embeds."""
    architecture = header.architecture
    if architecture == "clip":
        inputs = " and ".join(core.projector_inputs(spec.weights[0])) or "media"
        raise ModelFileError(f"{spec.name} is a projector for {inputs}; name the language model that goes with it")
    if architecture not in core.architectures():
        raise ModelFileError(
            f'{spec.name} has the unknown architecture "{architecture}"; '
            "use a GGUF that was made for llama.cpp, or a newer ollama-native"
        )
    pooling = header.metadata.get(f"{architecture}.pooling_type")
    if pooling == RANK_POOLING:
        raise ModelFileError(f"{spec.name} is a reranker, and these are not supported; use an embedding model")
    return pooling is not None or header.metadata.get(f"{architecture}.attention.causal") is False


def _shape(model: core.Model, options: LoadOptions, *, embeds: bool) -> Shape:
    num_ctx = max(SMALLEST_WINDOW_TOKENS, options.num_ctx or settings.context_length())
    num_ctx = min(num_ctx, model.n_ctx_train or num_ctx)
    if embeds:
        # A text is pooled in one batch, so a batch must take the longest.
        num_batch, sequences = num_ctx, EMBEDDING_SEQUENCES
    else:
        num_batch = min(options.num_batch or DEFAULT_BATCH_TOKENS, num_ctx)
        sequences = settings.num_parallel(RECURRENT_SEQUENCES if model.is_recurrent else settings.DEFAULT_PARALLEL)
    threads = options.num_thread or machine.cores()
    sequences = min(sequences, num_batch, MOST_SEQUENCES)
    outputs = sequences if embeds or model.is_recurrent else min(sequences + DRAFT_ROWS, num_batch)
    return Shape(num_ctx, num_batch, sequences, outputs, threads, embeds)


def _check_memory(spec: ModelSpec, plans: list[_Plan]) -> None:
    free = {gpu.name: gpu.free_bytes for gpu in plans[0].gpus} | {"CPU": machine.available_memory()}
    name = f"{spec.name} with the draft model {spec.draft.name}" if spec.draft else spec.name
    for device in free:
        weights, cache, compute = map(sum, zip(*(plan.needs.get(device, (0, 0, 0)) for plan in plans), strict=True))
        cache += plans[0].checkpoint_bytes if device == "CPU" else 0
        if weights + cache + compute > free[device]:
            ways = ["lower num_ctx"] * (weights < free[device]) + ["lower num_gpu"] * (device != "CPU")
            ways += ["unset draft_model"] * bool(spec.draft)
            raise NotEnoughMemoryError(
                f"{name} needs {_size(weights + cache + compute)} of {device} memory "
                f"({_size(weights)} for weights, {_size(cache + compute)} for num_ctx {plans[0].shape.num_ctx}) "
                f"but {_size(free[device])} is available; " + " or ".join([*ways, "use a smaller model or type"])
            )


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


@contextmanager
def _explained(spec: ModelSpec) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        if isinstance(error, MemoryError) or any(
            words in str(error) for words in ("allocat", "bad_alloc", "of memory")
        ):
            message = f"{spec.name} does not fit in memory ({error}); lower num_ctx or use a smaller model or type"
            raise NotEnoughMemoryError(message) from None
        # The binding raises ValueError for an argument, which here comes from an option.
        kind = InvalidRequestError if isinstance(error, ValueError) else ModelFileError
        raise kind(f"{spec.name} cannot be loaded: {error}") from None


def _describe(model: core.Model, kernel_set: str, layouts: dict[str, int]) -> str:
    if gpus := model.gpus():
        return ", ".join(f"{gpu.name} ({gpu.description})" for gpu in gpus)
    if kernel_set == "off":
        return "CPU, llama.cpp's kernels"
    if 2 * layouts.get(OUR_LAYOUT, 0) > sum(layouts.values()):
        return f"CPU, ollama-native {kernel_set} kernels"
    return f"CPU, llama.cpp's matrix kernels and our {kernel_set} attention"
