import pytest

from tests.server.blocks.scripted import Scripted


@pytest.fixture
def model():
    scripted = Scripted()
    with scripted.http:
        yield scripted
