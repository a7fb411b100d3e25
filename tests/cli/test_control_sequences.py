"""Every text that a model or a registry supplies holds control sequences here, and the command is on a terminal."""

import io
import logging
import sys

import pytest

from ollama_native.cli import main
from ollama_native.store.store import Store
from tests.store.mock_registry import MockRegistry, running
from tests.store.stores import CONFIG, LIBRARY, write_model

STEERING = "\x1b]0;t\x07\x9b2J\x08\x1bc"
TEXT = f"mark{STEERING}"
DETAILS = {"family": TEXT, "parameter_size": TEXT, "quantization_level": TEXT}
ENTRY = {"name": TEXT, "digest": TEXT, "size": 1, "context_length": TEXT}
ENTRY |= dict.fromkeys(["modified_at", "expires_at"], "2020-01-01T00:00:00Z")
PARTS = ["license", "modelfile", "parameters", "system", "template"]
REPLIES = {
    "show": {
        **dict.fromkeys([*PARTS, "requires", "remote_model", "remote_host"], TEXT),
        **{part: {"general.architecture": TEXT, TEXT: [TEXT]} for part in ("model_info", "projector_info")},
        "details": DETAILS,
        "capabilities": ["completion", "thinking", TEXT],
        "tensors": [{"name": TEXT, "type": TEXT, "shape": [TEXT]}],
    },
    # A sequence may also be cut between two chunks.
    "generate": [*({field: piece} for field in ("thinking", "response") for piece in (TEXT, *TEXT)), {"done": True}],
    "tags": {"models": [ENTRY]},
    "ps": {"models": [ENTRY]},
    "version": {"version": TEXT},
    "pull": [{"status": TEXT}, {"status": TEXT, "digest": TEXT, "total": 2, "completed": 1}, {"error": TEXT}],
}


class Screen(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True

    def close(self):
        """A failing command closes its output."""


@pytest.fixture(params=["xterm", "dumb"])
def shown(request, monkeypatch):
    monkeypatch.setenv("TERM", request.param)
    monkeypatch.setattr(logging.lastResort, "formatter", None)

    def run(*arguments):
        with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
            patch.setattr(sys, "argv", ["ollama-native", *arguments])
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
            patch.setattr(sys, "stdout", screen := Screen())
            patch.setattr(sys, "stderr", screen)
            main()
        return screen.getvalue()

    return run


def assert_harmless(text):
    """The command's own sequences all start with ESC and a bracket."""
    assert "mark" in text
    assert not set(text.replace("\x1b[", "")) & set("\x1b\x07\x9b\x08")


@pytest.mark.parametrize(
    "line", ["run m hi", "show m -v", *(f"show m --{part}" for part in PARTS), "list", "ps", "-v", "pull m"]
)
def test_from_a_server(scripted, shown, line):
    scripted.replies |= REPLIES
    assert_harmless(shown(*line.split()))


def test_from_a_stored_model(empty_store, shown):
    config = CONFIG | {"model_family": TEXT, "file_type": TEXT}
    write_model(Store(empty_store), f"{LIBRARY}/m/latest", config, license=TEXT.encode(), tensor=b"")
    assert_harmless(shown("show", "m"))


def test_from_a_registry(empty_store, shown, monkeypatch):
    with running(MockRegistry()) as registry:
        monkeypatch.setenv("OLLAMA_NATIVE_REGISTRY", registry.url)
        monkeypatch.setattr(
            registry.RequestHandlerClass, "refused", lambda handler: not handler.answer(418, {}, TEXT.encode())
        )
        assert_harmless(shown("pull", "m"))


def test_from_the_log(shown, capsys):
    shown("help")
    try:
        raise ValueError(TEXT)
    except ValueError:
        logging.lastResort.handle(logging.makeLogRecord({"msg": TEXT, "exc_info": sys.exc_info()}))
    assert_harmless(capsys.readouterr().err)
