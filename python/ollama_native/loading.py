"""From a GGUF file to a native model and context, or to one clear reason why not."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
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
RANK_POOLING = 4
OUR_LAYOUT = "CPU_OLLAMA_NATIVE"


@dataclass(frozen=True)
class Shape:
    """The sizes of a context."""

    num_ctx: int
    num_batch: int
    sequences: int
    threads: int
    embeds: bool

    def create(self, model: core.Model) -> core.Context:
        return core.Context(
            model,
            n_ctx=self.num_ctx,
            n_batch=self.num_batch,
            n_seq=self.sequences,
            threads=self.threads,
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


def load(spec: ModelSpec, options: LoadOptions) -> Loaded:
    headers = [read_header(path) for path in spec.weights]
    embeds = _check_kind(spec, headers[0])
    kernel_set = kernels()
    metadata = headers[0].metadata
    normalizer = Normalizer(metadata)
    read = partial(
        core.Model, spec.weights, gpu_layers=options.num_gpu, main_gpu=options.main_gpu, flags=normalizer.overrides
    )
    with _explained(spec):
        outline = read(dry_run=True)
        if outline.is_diffusion or (outline.has_encoder and not embeds):
            raise ModelFileError(f"{spec.name} is an encoder-decoder or diffusion model, and these are not supported")
        shape = _shape(outline, options, embeds=embeds)
        gpus = outline.gpus()
        trial = shape.create(outline)
        _check_memory(spec, shape, trial.memory(), gpus)
        layouts = trial.weight_layouts()
        del outline, trial
        # Fast CPU kernels keep a rearranged copy of their weights. Mapping the file as well would hold those twice.
        mostly_copied = not gpus and 2 * layouts.get("file", 0) < sum(layouts.values())
        model = read(use_mmap=options.use_mmap and not mostly_copied)
        context = shape.create(model)
        # llama.cpp does not read this list, which converters write for a model with many ways to end a reply.
        more_end_tokens = metadata.get("tokenizer.ggml.eos_token_ids")
        tokenizer = Tokenizer(model, normalizer, more_end_tokens if isinstance(more_end_tokens, list) else [])
    source = metadata.get("tokenizer.chat_template")
    jinja = JinjaTemplate(model, source) if source and isinstance(source, str) else None
    return Loaded(model, context, shape, tokenizer, jinja, _describe(model, kernel_set, layouts))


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
    return Shape(num_ctx, num_batch, min(sequences, num_batch, MOST_SEQUENCES), threads, embeds)


def _check_memory(
    spec: ModelSpec, shape: Shape, needs: dict[str, tuple[int, int, int]], gpus: list[core.Device]
) -> None:
    free = {gpu.name: gpu.free_bytes for gpu in gpus} | {"CPU": machine.available_memory()}
    for device, (weights, cache, compute) in needs.items():
        if device in free and weights + cache + compute > free[device]:
            ways = ["lower num_ctx"] * (weights < free[device]) + ["lower num_gpu"] * (device != "CPU")
            raise NotEnoughMemoryError(
                f"{spec.name} needs {_size(weights + cache + compute)} of {device} memory "
                f"({_size(weights)} for weights, {_size(cache + compute)} for num_ctx {shape.num_ctx}) "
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
