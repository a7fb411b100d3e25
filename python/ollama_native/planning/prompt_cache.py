"""Whether a model saves prompts, where, and under what key."""

import hashlib
import json
import logging
import os
from collections.abc import Iterable
from pathlib import Path

from ollama_native import __version__, settings
from ollama_native.engine.saved.blocks import BLOCK_TOKENS, Blocks
from ollama_native.errors import ModelFileError
from ollama_native.native import core, kernels
from ollama_native.options import LoadOptions
from ollama_native.planning.source import Plan, Source
from ollama_native.store.prompt_blocks import VERSION, BlockFolder
from ollama_native.store.store import Store

log = logging.getLogger(__name__)


class PromptCache:
    def __init__(self, source: Source, options: LoadOptions, most_bytes: int) -> None:
        """Make this before the load, or a file that is replaced meanwhile would lend its identity to the old values."""
        self._source = source
        self._disk = BlockFolder(settings.prompt_cache_dir() or Store().own / "prompts", most_bytes)
        self._facts = {
            "versions": [VERSION, __version__],
            # It stands for the pin of llama.cpp, the patches, our kernels and the compiler's flags.
            "module": _identities([core.__file__]),
            "weights": _identities(source.spec.weights),
            "translation": source.table and source.table.digest(),
            "adapters": _identities(source.spec.adapters),
            "placement": [options.num_gpu, options.main_gpu],
        }

    def blocks(self, model: core.Model, context: core.Context, plan: Plan) -> Blocks | None:
        if plan.shape.embeds:
            return None
        if not (block_tokens := min(BLOCK_TOKENS, context.most_exported_cells)):
            log.warning("prompts of %s are not saved: its cache cannot be cut into blocks", self._source.spec.name)
            return None
        facts = self._facts | {
            "block_tokens": block_tokens,
            "cache_type": plan.shape.cache_type,
            "flash_attention": plan.shape.flash_attention,
            "kernels": [kernels(), sorted(plan.layouts)],
            "gpus": [gpu.description for gpu in model.gpus()],
            "long_rope": self._is_extended(context.n_ctx),
        }
        key = hashlib.sha256(json.dumps(facts).encode()).digest()
        return Blocks(context, self._disk, key, block_tokens, model.is_recurrent)

    def _is_extended(self, n_ctx: int) -> bool:
        """The one way in which the pool's size matters: beyond this length, Phi-3 and its kin rotate keys otherwise."""
        metadata = self._source.metadata
        prefix = metadata["general.architecture"]
        original = metadata.get(f"{prefix}.rope.scaling.original_context_length")
        return n_ctx > int(original or metadata.get(f"{prefix}.context_length") or 0)


def _identities(paths: Iterable[str | Path]) -> list[tuple[str, int, int, int]]:
    """Change when a file does. Hashing the weights would cost more than the cache saves."""
    try:
        stats = [(os.path.realpath(path), os.stat(path)) for path in paths]
    except OSError as error:
        raise ModelFileError(f"cannot read {error.filename}: {error.strerror}") from None
    return [(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]
