"""A model with a spoiled header is refused, or its memory is estimated. The dry run is in part llama.cpp's."""

import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

from ollama_native.errors import InvalidRequestError, ModelFileError
from ollama_native.options import LoadOptions
from ollama_native.planning.dry_run import dry_run
from ollama_native.planning.source import Source
from ollama_native.request import ModelSpec
from tests.fuzz import headers, tiny


def draw(chance):
    name = chance.choice(["text", "text", "embedder", "ranker", "projector", None])
    return name == "projector", headers.spoiled(chance, tiny.OUTLINES.get(name) or chance.choice(headers.outlines()))


@contextmanager
def checking():
    with tempfile.TemporaryDirectory() as folder:
        (base := Path(folder, "base.gguf")).write_bytes(tiny.file("text"))
        with mock.patch.dict("os.environ", OLLAMA_MODELS=f"{folder}/store", XDG_CACHE_HOME=f"{folder}/cache"):
            yield partial(_check, base)


def _check(base, case):
    is_projector, spoiled = case
    path = spoiled.write(base.with_name("spoiled.gguf"))
    spec = ModelSpec("model", (base,), projectors=(path,)) if is_projector else ModelSpec("model", (path,))
    options = LoadOptions(num_thread=1, num_gpu=0)
    try:
        run = dry_run(Source(spec, options), options)
    except (InvalidRequestError, ModelFileError):
        return "refused"
    assert run.estimate.size_bytes > 0
    return "estimated without its projector" if run.blindness else "estimated"
