"""A model with a spoiled header is refused, or loads. Much of that work is llama.cpp's.

Nothing is computed: llama.cpp ends the process at the first operation on a type of tensor that it has no kernel for.
"""

import logging
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

from ollama_native.errors import InvalidRequestError, ModelFileError
from ollama_native.library import Model
from ollama_native.request import ModelSpec
from tests.fuzz import headers, tiny


def draw(chance):
    name = chance.choice(["text", "text", "embedder", "ranker", "projector", None])
    return name == "projector", headers.spoiled(chance, tiny.OUTLINES.get(name) or chance.choice(headers.outlines()))


@contextmanager
def checking():
    quiet = mock.patch.object(logging.getLogger("ollama_native"), "disabled", True)  # on projectors that are left out
    with tempfile.TemporaryDirectory() as folder, quiet:
        (base := Path(folder, "base.gguf")).write_bytes(tiny.file("text"))
        with mock.patch.dict("os.environ", OLLAMA_MODELS=f"{folder}/store", XDG_CACHE_HOME=f"{folder}/cache"):
            yield partial(_check, base)


def _check(base, case):
    is_projector, spoiled = case
    path = spoiled.write(base.with_name("spoiled.gguf"))
    spec = ModelSpec("model", (base,), projectors=(path,)) if is_projector else ModelSpec("model", (path,))
    try:
        with Model(spec, num_thread=1, num_gpu=0, num_ctx=64) as model:
            model.detokenize(model.tokenize("Café"))
            return "reranker" if model.is_reranker else "embedder" if model.is_embedding else "writer"
    except (InvalidRequestError, ModelFileError):
        return "refused"
