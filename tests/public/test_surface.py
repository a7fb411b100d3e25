"""A program that works with one release works with every later one."""

import shutil

import pytest

import ollama_native
from ollama_native import Model, NotFoundError, options
from ollama_native.cli import commands
from ollama_native.server import ollama_routes
from tests.public import record, surface


@pytest.fixture(scope="module")
def present():
    return surface.facts()


def test_nothing_public_is_gone_or_changed(present):
    if faults := record.broken(record.read(), present):
        pytest.fail(record.complaint(faults), pytrace=False)


def test_all_that_is_public_is_recorded(present):
    if new := sorted(present - record.read()):
        advice = f"These are new. If they should be kept for ever, run `{record.COMMAND}`."
        pytest.fail("\n".join([*new, advice]), pytrace=False)


def test_a_change_to_the_code_is_noticed(present, monkeypatch):
    monkeypatch.setattr(ollama_native, "__all__", [name for name in ollama_native.__all__ if name != "BusyError"])
    monkeypatch.setattr(Model, "tokenize", lambda self, text, *, add_special=False: [])
    monkeypatch.setattr(Model, "detokenize", lambda self, tokens, *, lossy: "")
    monkeypatch.setattr(Model, "rerank", lambda self, documents, query, *, truncate=True: [])
    monkeypatch.setattr(NotFoundError, "status_code", 410)
    monkeypatch.setattr(commands.ps, "__defaults__", ("a",))
    monkeypatch.setitem(options.DEFAULTS, "top_k", 50)
    monkeypatch.delitem(ollama_routes.ROUTES, "/api/tokenize")
    assert set(record.broken(present, surface.facts())) >= {
        "gone or changed: python BusyError",
        "gone or changed: python Model.tokenize: keyword add_special = True",
        "new, and has no default: python Model.detokenize: keyword lossy",
        "gone or changed: python Model.rerank: argument 1 query",
        "gone or changed: python NotFoundError: status 404",
        "gone or changed: command ollama-native ps: argument 1 PREFIX = ''",
        "gone or changed: option top_k = 40",
        "gone or changed: route /api/tokenize POST",
    }


def test_recording_can_only_add(tmp_path):
    path, recorded = shutil.copy(record.PATH, tmp_path / "record.txt"), record.read()
    with pytest.raises(SystemExit, match="gone or changed: extra convert"):
        record.add(recorded - {"extra convert"} | {"extra new"}, path)
    assert path.read_bytes() == record.PATH.read_bytes()
    new = ["extra new", "python Model.detokenize: argument 1 tokens = ()", "python new", "python new: argument 1 x"]
    assert record.add(recorded - {"python Model.detokenize: argument 1 tokens"} | set(new), path) == new
    assert record.read(path) == recorded | set(new)
