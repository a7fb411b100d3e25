"""What other systems need, as far as Linux can show it."""

import sys

import pytest

from ollama_native.platforms import command_words
from ollama_native.runtime import spawning
from ollama_native.store import editing, store
from ollama_native.store.creating import create
from ollama_native.store.modelfile import Modelfile
from tests.processes import python


def test_a_child_keeps_its_requests_from_libraries_that_read_standard_input():
    script = """
        import os
        from ollama_native.platforms import take_standard_input

        taken = take_standard_input()
        print(os.read(0, 9), os.read(taken, 9))
    """
    with python(script) as child:
        assert child.communicate("request")[0] == "b'' b'request'\n"


def test_a_host_with_a_port_needs_no_colon_on_disk(embedding_gguf, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_COLON", "%")
    (tmp_path / "Modelfile").write_text(f"FROM {embedding_gguf}")
    models, name = store.Store(tmp_path / "store"), "localhost:5000/team/model:v1"
    create(name, Modelfile.read(tmp_path / "Modelfile"), models)
    assert not [path for path in models.root.rglob("*") if ":" in path.name]
    assert [model.name for model in models.list()] == [name]
    assert models.resolve(name.upper()).name == name
    editing.delete(models, name)
    assert models.list() == []


@pytest.mark.parametrize(
    ("platform", "expected"),
    [("win32", ("base", {"__PYVENV_LAUNCHER__": "launcher"})), ("linux", ("launcher", {}))],
)
def test_a_worker_is_started_past_the_launcher_of_windows(platform, expected, monkeypatch):
    with monkeypatch.context() as patch:
        for name, value in {"platform": platform, "executable": "launcher", "_base_executable": "base"}.items():
            patch.setattr(sys, name, value)
        chosen = spawning._interpreter()
    assert chosen == expected


def test_a_quoted_path_in_a_command_of_windows_loses_its_quotes_and_keeps_its_backslashes(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        words = command_words(r'"C:\Program Files\Code\code.exe" -w C:\notes')
    assert words == [r"C:\Program Files\Code\code.exe", "-w", r"C:\notes"]
