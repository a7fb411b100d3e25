"""What `run` sends for its flags, and how it prints what only a scripted server can answer."""

import base64

import pytest

from ollama_native.cli.attachments import attach
from ollama_native.errors import InvalidRequestError
from tests.cli.processes import failure_of, output_of

THOUGHT = [{"thinking": "Hm"}, {"thinking": "m."}, {"response": "Yes"}, {"done": True}]


@pytest.mark.parametrize(
    ("words", "sent"),
    [
        (["--think", "high"], {"think": True, "prompt": "high"}),
        (["--think=high", "a", "--keepalive=1h", "b"], {"think": "high", "keep_alive": "1h", "prompt": "a b"}),
        (["--think=false", "--verbose=false", "--", "--think"], {"think": False, "prompt": "--think"}),
        (["Hi"], {"think": None, "keep_alive": None, "format": None}),
    ],
)
def test_flags_in_ollamas_spellings(words, sent, scripted, command):
    result = command("run", "model", *words)
    assert (result.stdout, result.stderr) == ("Fine\n", "")
    assert {key: scripted.bodies["generate"].get(key) for key in sent} == sent


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "model", "--think=hard"], "must be true, false, high"),
        (["run", "model", "--keepalive", "5"], 'missing unit in duration "5"'),
        (["run", "model", "--truncate=maybe"], "--truncate"),
        (["show", "model", "--system", "--license"], "only one of"),
        (["create", "model", "--experimental"], "MLX"),
        (["list", "one", "two"], "two"),
    ],
)
def test_a_wrong_flag_is_refused_before_any_request(words, message, scripted, command):
    assert message in failure_of(command(*words))
    assert not scripted.bodies


def test_thinking_is_framed_or_hidden(scripted, command):
    scripted.replies["generate"] = THOUGHT
    assert output_of(command("run", "model", "Hi")) == "Thinking...\nHmm.\n...done thinking.\n\nYes\n"
    assert output_of(command("run", "model", "Hi", "--hidethinking")) == "Yes\n"


@pytest.mark.parametrize(
    ("ending", "message"),
    [([{"error": "it\nbroke"}], "it broke"), ([], "the server ended the reply before it was complete")],
)
def test_a_reply_that_breaks_off_is_a_failure(ending, message, scripted, command):
    scripted.replies["generate"] = [{"response": "Half"}, *ending]
    result = command("run", "model", "Hi")
    assert (result.returncode, result.stdout, result.stderr) == (1, "Half\n", f"Error: {message}\n")


def test_a_file_is_attached_only_for_a_model_that_sees(scripted, command, tmp_path):
    (tmp_path / "a.png").write_bytes(b"red")
    assert command("run", "model", "Describe", tmp_path / "a.png").stderr == f"Added image '{tmp_path / 'a.png'}'\n"
    assert (scripted.bodies["generate"]["prompt"], scripted.bodies["generate"]["images"]) == ("Describe", ["cmVk"])
    scripted.replies["show"] = {"capabilities": ["completion"]}
    result = command("run", "model", tmp_path / "a.png")
    note = f"Note: this model reads text only, so it is given the name of {tmp_path / 'a.png'} and not the file\n"
    assert (result.returncode, result.stderr) == (0, note)
    assert scripted.bodies["generate"]["prompt"] == str(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("prompt", "left", "files"),
    [
        ("./one.JPG or ~/my cat.png?", "or ?", [b"one", b"cat"]),
        (r"See /etc and ~/my\ cat.png", "See /etc and", [b"cat"]),
        ("See '~/my cat.png' now", "See  now", [b"cat"]),
        (" ./gone.png, one.JPG ", " ./gone.png, one.JPG ", []),
    ],
)
def test_paths_may_be_quoted_escaped_or_missing(prompt, left, files, home, monkeypatch):
    monkeypatch.chdir(home)
    (home / "one.JPG").write_bytes(b"one")
    (home / "my cat.png").write_bytes(b"cat")
    text, images = attach(prompt)
    assert (text, list(map(base64.b64decode, images))) == (left, files)


def test_a_huge_file_is_not_attached(home):
    with (home / "huge.wav").open("wb") as file:
        file.truncate(101 * 2**20)
    with pytest.raises(InvalidRequestError, match="100 MB"):
        attach("~/huge.wav")
