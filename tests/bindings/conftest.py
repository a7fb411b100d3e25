import pytest

from ollama_native.native import core
from tests.models import native_model


@pytest.fixture(scope="package")
def model(text_gguf):
    return native_model(text_gguf)


@pytest.fixture
def context(model):
    return core.Context(model, n_ctx=256, n_batch=64, n_seq=2, threads=2)
