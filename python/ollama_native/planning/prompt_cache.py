"""Whether a model saves prompts, where, and under what key."""

import hashlib
import json
import logging
import os
from collections.abc import Iterable
from pathlib import Path

from ollama_native import __version__, backends, settings
from ollama_native.engine.saved.blocks import BLOCK_TOKENS, Blocks
from ollama_native.errors import ModelFileError
from ollama_native.native import core, kernels
from ollama_native.planning.dry_run import DryRun
from ollama_native.planning.source import Source
from ollama_native.store.prompt_blocks import VERSION, BlockFolder
from ollama_native.store.store import Store

log = logging.getLogger(__name__)


class PromptCache:
    def __init__(self, source: Source, most_bytes: int) -> None:
        """Make this before the load, or a file that is replaced meanwhile would lend its identity to the old values."""
        self._source = source
        self._disk = BlockFolder(settings.prompt_cache_dir() or Store().own / "prompts", most_bytes)
        self._facts = {
            "versions": [VERSION, __version__],
            # They stand for the pin of llama.cpp, the patches, our kernels and the compiler's flags.
            "module": _identities([core.__file__, *sorted(backends.FOLDER.iterdir())]),
            "weights": _identities(source.spec.weights),
            "translation": source.table and source.table.digest(),
            "adapters": _identities(source.spec.adapters),
        }

    def blocks(self, model: core.Model, context: core.Context, run: DryRun) -> Blocks | None:
        plan = run.plan
        if plan.shape.embeds:
            return None
        if not (block_tokens := min(BLOCK_TOKENS, context.most_exported_cells)):
            log.warning("prompts of %s are not saved: its cache cannot be cut into blocks", self._source.spec.name)
            return None
        facts = self._facts | {
            "block_tokens": block_tokens,
            "cache_type": plan.shape.cache_type,
            "flash_attention": plan.shape.flash_attention,
            "kernels": [kernels(), sorted(set(plan.layouts) - set(run.gpus))],
            "gpus": [
                (run.gpus[name].backend, run.gpus[name].description, count) for name, count in plan.placement.gpus
            ],
            "cpu_experts": plan.placement.cpu_experts,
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
