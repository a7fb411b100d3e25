"""The sizes of a model's context, from its options and the environment."""

from dataclasses import dataclass, replace

from ollama_native import machine, settings
from ollama_native.native import core
from ollama_native.options import LoadOptions

DEFAULT_BATCH_TOKENS = 512
GPU_BATCHES_TOKENS = (2048, 1024)
"""A GPU reads 512 tokens in a few hundredths of a second, and then waits for the host to lay out the next batch."""
MOST_SEQUENCES = 256
MOST_CELLS = 2**30
EMBEDDING_SEQUENCES = 64
RECURRENT_SEQUENCES = 4
"""Each sequence of a recurrent model holds a state of its own, often of 100 MB or more."""
DRAFT_ROWS = 16
"""Rows of logits beyond one for each sequence. A row takes up to 2 MB."""
_WINDOW_BY_VRAM = {47 * 2**30: 262144, 23 * 2**30: 32768, 0: 4096}


@dataclass(frozen=True)
class Shape:
    num_ctx: int
    """The most tokens of one request."""
    windows: int
    """How many times `num_ctx` the cache holds, for all requests together."""
    num_batch: int
    sequences: int
    outputs: int
    threads: int
    embeds: bool
    ranks: bool
    cache_type: str
    flash_attention: bool | None
    may_split: bool = False
    """Whether each sequence could have its window to itself, at no cost in memory or features."""
    borrows_gpu: bool = True
    """Whether weights that the CPU holds as stored are copied to a GPU for each large batch."""

    def roomier(self, options: LoadOptions) -> list["Shape"]:
        """With larger batches, best first, for GPUs that hold all layers and have memory to spare."""
        if self.embeds or options.num_batch:
            return []
        sizes = [size for size in GPU_BATCHES_TOKENS if self.num_batch < size <= self.num_ctx * self.windows]
        return [replace(self, num_batch=size) for size in sizes]

    def create(self, model: core.Model, threads: core.Threads | None = None) -> core.Context:
        return self._context(model, threads, split=self.may_split and bool(model.gpus) and not self._lists_cells(model))

    def _lists_cells(self, model: core.Model) -> bool:
        """If not, each token attends to the whole pool under a mask. Only a context knows, so a tiny one is asked."""
        tiny = replace(self, num_ctx=1, windows=1, num_batch=1, sequences=1, outputs=1, threads=1)
        return tiny._context(model, None, split=False).lists_cells

    def _context(self, model: core.Model, threads: core.Threads | None, *, split: bool) -> core.Context:
        return core.Context(
            model,
            n_ctx=self.num_ctx * self.windows,
            n_batch=self.num_batch,
            n_seq=self.sequences,
            n_outputs=self.outputs,
            threads=threads or self.threads,
            embeddings=self.embeds,
            ranks=self.ranks,
            cache_type=self.cache_type,
            flash_attention=self.flash_attention,
            borrows_gpu=self.borrows_gpu,
            split=split,
        )


def default_windows(vram_bytes: int) -> list[int]:
    """What `num_ctx` may be when it is not given, the longest first."""
    if stated := settings.context_length():
        return [stated]
    return [tokens for least, tokens in _WINDOW_BY_VRAM.items() if max(0, vram_bytes) >= least]


def choose_shape(model: core.Model, options: LoadOptions, num_ctx: int, *, embeds: bool, ranks: bool) -> Shape:
    if embeds:
        # A text is pooled in one batch, so a batch must take the longest.
        num_batch, sequences = num_ctx, EMBEDDING_SEQUENCES
    else:
        num_batch = min(options.num_batch or DEFAULT_BATCH_TOKENS, num_ctx)
        sequences = settings.num_parallel(RECURRENT_SEQUENCES if model.is_recurrent else settings.DEFAULT_PARALLEL)
    sequences = min(sequences, num_batch, MOST_SEQUENCES)
    windows = 1 if embeds else max(1, min(settings.num_parallel(1), sequences, MOST_CELLS // num_ctx))
    flash_attention = settings.flash_attention()
    return Shape(
        num_ctx=num_ctx,
        windows=windows,
        num_batch=num_batch,
        sequences=sequences,
        outputs=sequences if embeds or model.is_recurrent else min(sequences + DRAFT_ROWS, num_batch),
        threads=options.num_thread or machine.cores(),
        embeds=embeds,
        ranks=ranks,
        # Only flash attention reads a quantised cache.
        cache_type="f16" if embeds or flash_attention is False else settings.cache_type(),
        flash_attention=flash_attention,
        # A recurrent state cannot drop the padding that joins a split cache's slots, and blocks cannot be cut from one.
        may_split=windows == sequences > 1 and not model.is_recurrent and not settings.prompt_cache_bytes(),
    )
