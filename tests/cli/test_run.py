import json
import re

import numpy as np
import pytest

from ollama_native import Model
from ollama_native.printable import harmless
from tests.cli.processes import COMMAND, CTRL_C, Terminal, failure, output, run, started
from tests.models import COUNT, EMBEDDING_MODEL

LONG_TEXT = "word " * 1000
SET_TITLE = "\x1b]0;x\x07"


def test_an_answer_goes_to_stdout_and_nothing_to_stderr(variants):
    result = run("run", "brief", "What is the capital of France?", **variants)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.fullmatch(r".*Paris.*\n", result.stdout, re.DOTALL)


def test_piped_input_precedes_the_prompt_or_stands_alone(variants):
    assert output("run", "counter", "13,", "14,", stdin=COUNT, **variants) == " 15, 16,\n"
    assert output("run", "counter", stdin=COUNT, **variants) == " 13, 14,\n"


def test_bytes_that_are_no_text_do_not_stop_an_answer(variants):
    assert output("run", "counter", "--", "-\udcff", COUNT, stdin="\udcfe", **variants) == " 13, 14,\n"


def test_a_file_runs_where_it_lies_and_no_prompt_only_loads_it(text_gguf, empty_store):
    assert output("run", text_gguf) == ""
    assert not empty_store.exists()


def test_verbose_prints_ollamas_timings_and_the_backend(variants, text_gguf):
    result = run("run", "counter", COUNT, "--verbose", **variants)
    timings = {line[:22].rstrip(": "): line[22:] for line in result.stderr.splitlines()}
    with Model(text_gguf) as model:
        assert timings.pop("backend") == model.backend
        assert timings.pop("prompt eval count") == f"{len(model.tokenize(COUNT))} token(s)"
    assert result.stdout == " 13, 14,\n"
    assert (timings.pop("eval count"), timings.pop("prompt cached count")) == ("8 token(s)", "0 token(s)")
    for step in ("total", "load", "prompt eval", "eval"):
        assert re.fullmatch(r"[\dm.]+[mµ]?s", timings.pop(f"{step} duration"))
    assert list(timings) == ["prompt eval rate", "eval rate"]
    assert all(re.fullmatch(r"\d+\.\d\d tokens/s", rate) for rate in timings.values())


def test_a_cut_prompt_is_noted(variants):
    result = run("run", "narrow", LONG_TEXT, **variants)
    assert result.returncode == 0
    assert re.fullmatch(r"Note: \d+ tokens of the prompt were cut .*num_ctx.*\n", result.stderr)


def test_a_reply_that_was_stopped_for_repeating_itself_is_noted(variants):
    result = run("run", "parrot", "0" * 20, **variants)
    assert (result.returncode, set(result.stdout)) == (0, {"0", "\n"})
    assert result.stderr == "Note: the reply was stopped because it kept repeating itself\n"


def test_a_model_cannot_steer_a_terminal_but_a_pipe_gets_its_text_unchanged(variants):
    assert "\x1b]0;" in output("run", "counter", SET_TITLE * 8, **variants)
    with Terminal(*COMMAND, "run", "counter", SET_TITLE * 8, **variants) as terminal:
        status, shown = terminal.finish()
    assert status == 0
    assert "␛]0;" in shown
    assert "\x1b" not in shown


def test_every_control_character_but_newline_and_tab_is_made_harmless():
    shown = harmless(bytes(range(0xA0)).decode("latin-1"))
    assert {character for character in shown if not character.isprintable()} == {"\n", "\t"}
    assert harmless("é 漢 👩‍👧\r\n") == "é 漢 👩‍👧\n"


def test_the_reply_streams_and_a_closed_pipe_ends_it_quietly(variants):
    with started("run", "endless", COUNT, **variants) as process:
        assert process.stdout.read(4) == b" 13,"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_ctrl_c_ends_a_reply_quietly(variants):
    with Terminal(*COMMAND, "run", "endless", COUNT, **variants) as terminal:
        terminal.read_until("14,")
        terminal.type(CTRL_C)
        status, rest = terminal.finish()
    assert status == 130
    assert re.fullmatch(r"[\d ,^C]*\r\n", rest)


def test_an_embedding_model_prints_the_librarys_vector(embedding_gguf):
    with Model(embedding_gguf) as model:
        [expected] = model.embed(["Hello world"])
    printed = json.loads(output("run", EMBEDDING_MODEL, "world", stdin="Hello"))
    np.testing.assert_allclose(printed, expected, atol=1e-6)


def test_long_input_is_cut_by_default_and_dimensions_shorten_the_vector(embedding_gguf):
    vector = json.loads(output("run", EMBEDDING_MODEL, LONG_TEXT, "--dimensions", "16"))
    assert len(vector) == 16
    assert np.linalg.norm(vector) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([LONG_TEXT, "--truncate=false"], "exceeds the context length"),
        (["text", "--dimensions", "-1"], "dimensions"),
        ([], "require input text"),
    ],
    ids=["too long", "bad dimensions", "no text"],
)
def test_an_embedding_model_refuses(arguments, message, embedding_gguf):
    assert message in failure("run", EMBEDDING_MODEL, *arguments)
