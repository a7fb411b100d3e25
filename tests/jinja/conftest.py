from functools import cache

import pytest

from ollama_native.native import core
from tests.jinja.vendors import Vendor


@pytest.fixture(scope="session")
def vocabulary(text_gguf):
    """A template takes only its first and last token from the model."""
    return core.Model([text_gguf], dry_run=True)


@pytest.fixture(scope="session")
def vendor(vocabulary):
    return cache(lambda name: Vendor(vocabulary, name))
