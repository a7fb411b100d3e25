import pytest

from ollama_native.native import core


@pytest.fixture(scope="package")
def model(text_gguf):
    return core.Model([str(text_gguf)])


@pytest.fixture
def context(model):
    return core.Context(model, n_ctx=256, n_batch=64, n_seq=2, threads=2)
