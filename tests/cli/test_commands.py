import json
import re
import signal
import subprocess
import sys
from http.client import HTTPConnection

import pytest

from ollama_native import __version__
from ollama_native.store.store import Store
from tests.cli.conftest import VARIANTS
from tests.cli.processes import COMMAND, CTRL_C, Terminal, failure_of, output, output_of, run, started, visible
from tests.models import COUNT
from tests.store.stores import contents

REMOTE = "hf.co/someone/something"
HEAVY = {"ollama_native._core", "numpy", "httpx", "starlette", "rich.console", "prompt_toolkit"}


@pytest.mark.parametrize("flag", ["--version", "-v"])
def test_version(flag):
    assert output(flag) == f"ollama-native version is {__version__}\n"


def test_no_arguments_list_the_commands():
    listed = re.findall(r"^  ([a-z]+)  ", output(), re.MULTILINE)
    assert " ".join(listed) == (
        "run serve cluster create show list ps stop pull push cp rm export import verify batch doctor bench help"
    )


def test_help_takes_a_command(command):
    assert "--keepalive" in output_of(command("help", "run"))
    assert "No such command" in failure_of(command("help", "frobnicate"))


@pytest.mark.parametrize("words", [["signin"], ["signout"], ["launch", "claude", "--model", "m", "--", "-x"]])
def test_ollamas_hosted_commands_say_that_they_are_not_ours(words, command):
    assert "not part of ollama-native" in failure_of(command(*words))


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())


def test_list_needs_neither_a_parser_nor_a_client_library(store):
    imported = imported_by("list", "count")
    assert "ollama_native.cli.connection" in imported
    assert not {"typer", "pydantic", *HEAVY} & imported


@pytest.mark.parametrize("arguments", [["--help"], ["run", "-h"]])
def test_quick_commands_import_nothing_heavy(arguments, empty_store):
    imported = imported_by(*arguments)
    assert "typer" in imported
    assert not HEAVY & imported


def test_an_empty_store_lists_only_the_heading_and_is_not_created(empty_store):
    assert output("list") == "NAME    ID    SIZE    MODIFIED\n"
    assert not empty_store.exists()


def test_list_has_aligned_columns_and_takes_a_prefix(variants):
    heading, *rows = output("list", **variants).splitlines()
    assert sorted(row.split()[0] for row in rows) == [f"{name}:latest" for name in sorted(VARIANTS)]
    for row in rows:
        assert re.fullmatch(r"[0-9a-f]{12} {4}14\d MB {4}.+ ago", row[heading.index("ID") :])
    assert [row.split()[0] for row in output("ls", "COUNT", **variants).splitlines()] == ["NAME", "counter:latest"]


def test_create_reads_the_modelfile_of_the_current_folder(text_gguf, tmp_path, empty_store):
    lines = [f"FROM {text_gguf}", "TEMPLATE {{ .System }}{{ .Prompt }}", f"SYSTEM {COUNT}"]
    (tmp_path / "Modelfile").write_text("\n".join([*lines, "PARAMETER temperature 0", 'PARAMETER stop " 16"']))
    result = run("create", "mine", cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.splitlines()[-1]) == (0, "", "success")
    assert output("run", "mine", " 13,") == " 14, 15,\n"


def test_create_quantises(embedding_gguf, tmp_path, empty_store):
    (tmp_path / "other").write_text(f"FROM {embedding_gguf}")
    output("create", "small", "-f", tmp_path / "other", "-q", "q8_0")
    assert [model.details["quantization_level"] for model in Store(empty_store).list()] == ["Q8_0"]


def test_pull_prints_each_step_once_without_a_terminal(hub, empty_store):
    result = run("pull", REMOTE)
    steps = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (0, "")
    assert (steps[:2], steps[-1]) == (["pulling manifest", "pulling model-Q8_0.gguf"], "success")
    assert len(set(steps)) == len(steps)
    assert [model.name for model in Store(empty_store).list()] == [f"{REMOTE}:latest"]


def test_run_pulls_a_missing_model_behind_a_bar_and_then_answers(hub, empty_store):
    hub.flowing.clear()
    with Terminal(*COMMAND, "run", REMOTE, "Hello") as terminal:
        assert "pulling model-Q8_0.gguf" in terminal.read_until(" MB")
        hub.flowing.set()
        assert re.search(r"pulling model-Q8_0.gguf +100%", visible(terminal.read_until("success")))
        status, answer = terminal.finish()
    assert status == 0
    assert re.search(r"[A-Za-z]{2}", visible(answer).replace("success", ""))


def test_ctrl_c_ends_a_pull_quietly_and_stores_nothing(hub, empty_store):
    hub.flowing.clear()
    with Terminal(*COMMAND, "pull", REMOTE) as terminal:
        terminal.read_until(" MB")
        terminal.type(CTRL_C)
        status, rest = terminal.finish()
    assert status == 130
    assert "Traceback" not in rest
    assert "\x1b[?25h" in rest, "the cursor stays hidden"
    assert contents(Store(empty_store)) == []


@pytest.mark.parametrize("command", ["serve", "start"])
def test_serve_honours_the_host_and_the_store_until_interrupted(command, variants):
    with started(command, OLLAMA_HOST="127.0.0.1:0", **variants) as server:
        connection = HTTPConnection("127.0.0.1", int(server.stderr.readline().rpartition(b":")[2]))
        connection.request("GET", "/api/tags")
        names = [model["name"] for model in json.load(connection.getresponse())["models"]]
        connection.close()
        server.send_signal(signal.SIGINT)
        assert (server.stderr.read(), server.wait()) == (b"", 0)
    assert "counter:latest" in names
