"""Fixtures for tests against the mock registry."""

import pytest

from ollama_native.store.registry import crew
from tests.store.mock_registry import MockRegistry, running


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user with no key yet."""
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def registry(home, monkeypatch):
    """An empty registry that stands in for the default one. Retries do not wait."""
    monkeypatch.setattr(crew, "BACK_OFF_S", (0, 0, 0))
    with running(MockRegistry()) as server:
        monkeypatch.setenv("OLLAMA_NATIVE_REGISTRY", server.url)
        yield server


def steps(events):
    """The statuses, without the repeats that move a bar."""
    return list(dict.fromkeys(event.status for event in events))
