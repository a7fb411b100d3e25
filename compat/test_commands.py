"""Each side's command against the other's server."""

import json
import re

import pytest

from compat.models import ANSWER, EMBEDDER, OUR_TEXT, QUESTION, TEXT, TINY
from tests.processes import wait_until


@pytest.fixture(params=["Ollama's command, our server", "our command, Ollama's server"])
def sides(request, both):
    return (both.ollama, both.native) if request.param.startswith("Ollama") else (both.native, both.ollama)


@pytest.fixture
def command(sides):
    caller, server = sides
    return lambda *words, **settings: caller.command(server, *words, **settings)


@pytest.fixture
def server(sides):
    return sides[1]


def names(server):
    return [model["name"] for model in server.call("tags")["models"]]


def cells(text):
    return [re.split(r"\s{2,}", line.strip()) for line in text.splitlines() if line.strip()]


def test_list(command, both):
    listed, expected = (cells(ended.stdout) for ended in (command("list"), both.ollama.command(both.ollama, "list")))
    # The last column is an age.
    assert [row[:3] for row in listed] == [row[:3] for row in expected]
    assert listed[0] == ["NAME", "ID", "SIZE", "MODIFIED"]
    assert f"{TEXT}:latest" in [row[0] for row in listed]


@pytest.mark.parametrize("flags", [[], ["--system"], ["--template"], ["--parameters"]], ids=str)
def test_show(command, ollama, flags):
    expected = ollama.command(ollama, "show", OUR_TEXT, *flags).stdout
    assert sorted(cells(command("show", OUR_TEXT, *flags).stdout)) == sorted(cells(expected))


def test_run_ps_and_stop(command, server):
    assert command("run", TEXT, QUESTION).stdout.strip() == ANSWER
    (row,) = [row for row in cells(command("ps").stdout) if row[0] == f"{TEXT}:latest"]
    assert row[3:] == ["100% CPU", "256", "4 minutes from now"]
    piped = command("run", TEXT, "--verbose", stdin=QUESTION)
    assert piped.stdout.strip() == ANSWER
    assert re.search(r"\neval count: +6 token", piped.stderr)
    command("stop", TEXT)
    wait_until(lambda: f"{TEXT}:latest" not in server.loaded())


def test_run_an_embedder(command):
    assert len(json.loads(command("run", EMBEDDER, "Hello").stdout)) == 384


@pytest.mark.parametrize(
    ("weights", "flags", "by_their_command", "by_ours"),
    [
        ("text_gguf", [], "Q8_0", "Q8_0"),
        ("checkpoint", [], "F16", "Q8_0"),
        ("checkpoint", ["--quantize", "q8_0"], "Q8_0", "Q8_0"),
    ],
)
def test_create(request, command, server, both, tmp_path, weights, flags, by_their_command, by_ours):
    level = by_their_command if server is both.native else by_ours
    modelfile = tmp_path / "Modelfile"
    modelfile.write_text(f"FROM {request.getfixturevalue(weights)}\nSYSTEM Made.\nPARAMETER num_thread 1\n")
    command("create", "made", "-f", modelfile, *flags)
    for side in both:
        shown = side.call("show", model="made")
        assert (shown["system"], shown["details"]["quantization_level"]) == ("Made.", level)
        assert side.call("generate", model="made", prompt="a", options={"num_predict": 1}, keep_alive=0)["done"]
    both.native.call("delete", model="made")


def test_cp_push_rm_and_pull(command, server, registry):
    name = f"{registry.host}/team/tiny:v1"
    assert command("cp", TINY, name).stdout == f"copied '{TINY}' to '{name}'\n"
    command("push", "--insecure", name)
    assert list(registry.manifests) == ["team/tiny:v1"]
    assert f"deleted '{name}'\n" in command("rm", name).stdout
    assert name not in names(server)
    command("pull", "--insecure", name)
    assert name in names(server)
    server.call("delete", model=name)


@pytest.mark.parametrize(
    ("words", "error"),
    [(["show", "missing"], "model 'missing' not found"), (["stop", "missing"], 'find model "missing" to stop')],
    ids=["show", "stop"],
)
def test_failure(command, words, error):
    assert error in command(*words, status=1).stderr
