"""The table that `list` prints."""

import time
from collections.abc import Sequence

from ollama_native.cli import units
from ollama_native.cli.terminal import harmless
from ollama_native.store import StoredModel


def model_table(models: Sequence[StoredModel]) -> str:
    now = time.time()
    rows = [("NAME", "ID", "SIZE", "MODIFIED")]
    rows += [
        (
            harmless(model.name),
            model.digest[:12],
            units.size(model.size),
            units.age(now - model.modified_at.timestamp()),
        )
        for model in models
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("    ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
