"""Whatever a user can get wrong ends in one line, status 1 and an unchanged store. `failure` checks the form."""

import os
import socket
import subprocess

import psutil
import pytest

from ollama_native.store.store import Store
from tests.cli.processes import COMMAND, environment, failure

pytestmark = pytest.mark.usefixtures("empty_store")


@pytest.fixture
def taken_port():
    """Ours, and closed: it is bound, but nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def modelfile(folder, text):
    (folder / "Modelfile").write_text(text)
    return folder / "Modelfile"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["frobnicate"], "No such command"),
        (["run"], "MODEL"),
        (["run", "model", "--frobnicate"], "--frobnicate"),
        (["run", "model", "--dimensions", "many"], "--dimensions"),
        (["run", "nothing", "hello"], "pull model manifest"),
        (["run", "missing.gguf", "hello"], "missing.gguf"),
        (["create", "mine", "-f", "missing"], "missing"),
        (["pull", "not a name"], "invalid model name"),
    ],
)
def test_a_wrong_command_line(arguments, message, tmp_path):
    assert message in failure(*arguments, cwd=tmp_path)


def test_a_message_cannot_steer_the_terminal_or_span_lines(tmp_path):
    assert "a␛[2J b.gguf" in failure("run", "a\x1b[2J\nb.gguf", "hello", cwd=tmp_path)


@pytest.mark.parametrize("kept", [100, 10_000_000])
def test_a_cut_file(kept, embedding_gguf, tmp_path):
    (tmp_path / "cut.gguf").write_bytes(embedding_gguf.read_bytes()[:kept])
    assert "cut.gguf" in failure("run", tmp_path / "cut.gguf", "hello")


def test_an_unknown_architecture(embedding_gguf, tmp_path):
    (tmp_path / "new.gguf").write_bytes(embedding_gguf.read_bytes().replace(b"bert", b"zork", 1))
    assert "zork" in failure("run", tmp_path / "new.gguf", "hello")


@pytest.mark.parametrize(
    ("line", "flags", "message"),
    [("PARAMETER top_p 7", [], "top_p"), ("PARAMETER top_k many", [], "many"), ("", ["-q", "q9"], "q9")],
)
def test_a_bad_value(line, flags, message, embedding_gguf, tmp_path, empty_store):
    assert message in failure("create", "mine", "-f", modelfile(tmp_path, f"FROM {embedding_gguf}\n{line}"), *flags)
    assert Store(empty_store).list() == []


def test_a_model_too_large_for_memory(text_gguf, tmp_path):
    cache_bytes_per_token = 23_040
    tokens = 2 * (psutil.virtual_memory().total + psutil.swap_memory().total) // cache_bytes_per_token
    key = b"llama.context_length\x04\0\0\0"
    before, _, after = text_gguf.read_bytes().partition(key)
    (tmp_path / "vast.gguf").write_bytes(before + key + tokens.to_bytes(4, "little") + after[4:])
    assert "memory" in failure("run", tmp_path / "vast.gguf", "hello", OLLAMA_CONTEXT_LENGTH=tokens)


@pytest.mark.parametrize("command", ["run", "pull"])
def test_an_unreachable_hub(command, taken_port, empty_store):
    endpoint = f"http://127.0.0.1:{taken_port}"
    assert f"cannot reach {endpoint}" in failure(command, "hf.co/someone/something", HF_ENDPOINT=endpoint)
    assert Store(empty_store).list() == []


@pytest.mark.parametrize(
    "obstacle",
    ["file", pytest.param("mode", marks=pytest.mark.skipif(os.geteuid() == 0, reason="root can write anywhere"))],
)
def test_an_unwritable_store(obstacle, embedding_gguf, tmp_path, empty_store):
    empty_store.touch() if obstacle == "file" else empty_store.mkdir(mode=0o555)
    assert str(empty_store) in failure("create", "mine", "-f", modelfile(tmp_path, f"FROM {embedding_gguf}"))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs Linux's always full device")
def test_no_room_for_the_output():
    with open("/dev/full", "w") as full:
        result = subprocess.run([*COMMAND, "list"], stdout=full, stderr=subprocess.PIPE, env=environment())
    assert (result.returncode, result.stderr) == (1, b"Error: No space left on device\n")


def test_a_port_that_is_taken(taken_port):
    assert f"127.0.0.1:{taken_port}" in failure("serve", OLLAMA_HOST=f"127.0.0.1:{taken_port}")


@pytest.mark.parametrize(
    ("closed", "model", "status"), [(">&-", "brief", 0), ("<&- >&- 2>&-", "brief", 0), ("2>&-", "nothing", 1)]
)
def test_a_closed_standard_stream_is_like_the_null_device(closed, model, status, variants):
    script = ["sh", "-c", f'"$@" {closed}', "sh", *COMMAND, "run", model, "hello"]
    result = subprocess.run(script, stdin=subprocess.DEVNULL, capture_output=True, env=environment(**variants))
    assert (result.returncode, result.stdout, result.stderr) == (status, b"", b"")
