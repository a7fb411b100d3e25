"""The commands around the store. The fixture `store` runs a test without a server, and again with one."""

import re

import pytest

from ollama_native.cli import connection
from ollama_native.store.store import Store
from tests.cli.conftest import linked_copy
from tests.cli.processes import failure_of, output_of
from tests.models import COUNT
from tests.store.mock_registry import MockRegistry, running


def names(store):
    return {model.name for model in store.list()}


def test_copy_list_and_remove(store, command):
    assert output_of(command("cp", "brief", "twin")) == "copied 'brief' to 'twin'\n"
    assert output_of(command("list", "TWIN")).split()[4:6] == ["twin:latest", store.describe("brief").digest[:12]]
    result = command("rm", "twin", "nothing", "brief")
    assert (result.returncode, result.stdout) == (1, "deleted 'twin'\n")
    assert result.stderr == "Error: model 'nothing' not found\n"
    assert names(store) & {"twin:latest", "brief:latest"} == {"brief:latest"}


def test_a_missing_model_is_worded_as_ollama_words_it(store, command):
    assert failure_of(command("show", "nothing")) == "model 'nothing' not found"
    assert failure_of(command("cp", "nothing", "other")) == 'model "nothing" not found'
    assert failure_of(command("stop", "nothing")) == 'couldn\'t find model "nothing" to stop'


def test_create_takes_local_files_and_show_gives_the_parts_back(store, command, embedding_gguf, tmp_path):
    text = f'FROM {embedding_gguf}\nSYSTEM "one\n\ntwo\nthree"\nPARAMETER stop "a b"\nLICENSE MIT'
    (tmp_path / "recipe").write_text(text)
    result = command("create", "made", f"-f={tmp_path / 'recipe'}")
    assert (result.returncode, result.stderr.splitlines()[-1]) == (0, "success")
    assert store.resolve("made").weights[0].stat().st_size == embedding_gguf.stat().st_size
    assert output_of(command("show", "made", "--system")) == "one\n\ntwo\nthree"
    assert output_of(command("show", "made", "--license=true", "--system=false")) == "MIT\n"
    summary = output_of(command("show", "made"))
    assert summary.startswith("  Model\n    architecture        bert\n")
    assert summary.endswith('    stop    "a b"\n\n  System\n    one\n    two\n    ...\n\n  License\n    MIT\n\n')
    verbose = output_of(command("show", "made", "-v"))
    assert re.search(r"^    tokenizer.ggml.tokens +\[\[PAD] \.\.\.\+30521 more]$", verbose, re.MULTILINE)
    assert re.search(r"^    token_embd.weight +F16 +\[384 30522]$", verbose, re.MULTILINE)


def test_a_folder_of_weights_needs_no_modelfile(command, embedding_gguf, tmp_path, empty_store, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "no Modelfile" in failure_of(command("create", "bare"))
    (tmp_path / "model.gguf").symlink_to(embedding_gguf)
    output_of(command("create", "bare"))
    assert names(Store(empty_store)) == {"bare:latest"}


def test_push_and_pull(store, command):
    with running(MockRegistry()) as registry:
        registry.add("team/tiny:latest", system=b"Be brief")
        name, copy = f"{registry.host}/team/tiny:latest", f"{registry.host}/team/copy:latest"
        assert command("pull", name, "--insecure").stderr.endswith("success\n")
        output_of(command("cp", name, copy))
        assert output_of(command("push", "--insecure", copy)).endswith(f"\t{copy}\n")
        assert "team/copy:latest" in registry.manifests
    assert name in names(store)


def test_run_pulls_from_any_registry(store, command, embedding_gguf):
    with running(MockRegistry()) as registry:
        registry.add("team/encoder:latest", model=embedding_gguf.read_bytes())
        result = command("run", f"{registry.host}/team/encoder", "--insecure", "--dimensions=4", "--keepalive=0", "Hi")
    assert output_of(result).count(",") == 3
    assert result.stderr.startswith("pulling manifest\n")


def test_run_ps_and_stop_share_the_servers_model(served, command, empty_store):
    assert output_of(command("run", "counter", "--keepalive", "-1s", COUNT)) == " 13, 14,\n"
    heading, row = output_of(command("ps", "count")).splitlines()
    assert heading.split() == ["NAME", "ID", "SIZE", "PROCESSOR", "CONTEXT", "UNTIL"]
    assert re.fullmatch(r"counter:latest +[0-9a-f]{12} +\d+ MB .*PU +4096 +Forever", row)
    assert output_of(command("stop", "counter")) == ""
    assert len(output_of(command("ps", "count")).splitlines()) == 1
    assert not empty_store.exists()


def test_without_a_server_nothing_runs(command, variants, empty_store):
    linked_copy(variants, empty_store)
    assert output_of(command("ps")) == "NAME    ID    SIZE    PROCESSOR    CONTEXT    UNTIL\n"
    assert output_of(command("stop", "brief")) == ""


def test_a_path_and_archives_never_go_to_the_server(scripted, command, embedding_gguf, tmp_path, empty_store):
    (tmp_path / "Modelfile").write_text(f"FROM {embedding_gguf}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(connection.probe, "is_listening", lambda _: False)
        output_of(command("create", "first", "-f", tmp_path / "Modelfile"))
    assert output_of(command("run", embedding_gguf, "--keepalive=0", "Hi")).count(",") == 383
    output_of(command("export", "first", tmp_path / "first.tar"))
    assert output_of(command("import", tmp_path / "first.tar", "second")) == "imported 'second:latest'\n"
    assert len({model.digest for model in Store(empty_store).list()}) == 1
    assert (names(Store(empty_store)), scripted.bodies) == ({"first:latest", "second:latest"}, {})


@pytest.mark.parametrize("words", [["list"], ["rm", "brief"], ["run", "brief", "Hi"]])
def test_another_machine_that_is_down_is_an_error(words, command, variants, empty_store, monkeypatch):
    store = linked_copy(variants, empty_store)
    monkeypatch.setattr(connection, "is_this_machine", lambda _: False)
    assert "cannot connect to http://127.0.0.1:" in failure_of(command(*words))
    assert "brief:latest" in names(store)


def test_this_machine_is_any_address_that_can_be_bound(monkeypatch):
    def refuse(*_):
        raise OSError("Cannot assign requested address")

    assert all(map(connection.is_this_machine, ["localhost", "127.0.0.1", "0.0.0.0"]))
    monkeypatch.setattr(connection.socket.socket, "bind", refuse)
    assert not connection.is_this_machine("127.0.0.1")


def test_a_proxy_is_not_used_for_this_machine(scripted, command, monkeypatch):
    monkeypatch.delenv("NO_PROXY")
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:0")
    scripted.replies["copy"] = b""
    assert output_of(command("cp", "a", "b")) == "copied 'a' to 'b'\n"


def test_the_version_of_a_server_is_noted(scripted, command):
    scripted.replies["version"] = {"version": "0.24.0"}
    assert command("-v").stderr == f"Note: the server at http://{scripted.host} reports version 0.24.0\n"


def test_a_pull_that_stops_short_is_a_failure(scripted, command):
    scripted.replies["pull"] = [{"status": "pulling manifest"}]
    assert "before it was complete" in failure_of(command("pull", "model"))


@pytest.mark.parametrize("reply", [b"<html>", {"models": [{"id": 1}]}, {"models": 3}])
def test_another_kind_of_server_is_a_failure(reply, scripted, command):
    scripted.replies["tags"] = reply
    assert "an Ollama server?" in failure_of(command("list"))


@pytest.mark.parametrize(
    ("on_gpu", "expires_at", "shown"),
    [
        (0, "2001-01-01T00:00:00.123456789Z", "100% CPU 8 Stopping..."),
        (1000, "2318-01-01T00:00:00.5+02:00", "100% GPU 8 Forever"),
        (520, "0001-01-01T00:00:00Z", "48%/52% CPU/GPU 8 Stopping..."),
    ],
)
def test_ps_reads_gos_times_and_splits_the_memory(on_gpu, expires_at, shown, scripted, command):
    model = {"name": "m\x1b", "digest": "0" * 64, "size": 1000, "context_length": 8}
    scripted.replies["ps"] = {"models": [{**model, "size_vram": on_gpu, "expires_at": expires_at}]}
    assert " ".join(output_of(command("ps")).split()[6:]) == f"m␛ 000000000000 1 KB {shown}"
