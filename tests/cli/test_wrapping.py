import re
import textwrap

import pytest

from ollama_native.cli.wrapping import Wrapper

TEXT = "The quick brown fox jumps over the lazy dog, and then it does so again and again."


def screen(*pieces, columns):
    wrapper = Wrapper()
    sent = "".join(wrapper.wrap(piece, columns) for piece in pieces)
    while erasure := re.search(r"\x1b\[(\d+)D\x1b\[K", sent):
        sent = sent[: erasure.start() - int(erasure[1])] + sent[erasure.end() :]
    return [line.rstrip() for line in sent.split("\n")]


@pytest.mark.parametrize("columns", [10, 11, 16, 40])
def test_lines_break_between_words_wherever_the_stream_is_cut(columns):
    for cut in range(len(TEXT)):
        assert screen(TEXT[:cut], TEXT[cut:], columns=columns) == textwrap.wrap(TEXT, columns - 1)


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("a " + "b" * 12, ["a", "b" * 9, "bbb"]),
        ("漢字漢字漢字", ["漢字漢字", "漢字"]),
        ("e\u0301" * 9, ["e\u0301" * 9]),
        ("one two\n\tab", ["one two", "", "ab"]),
    ],
    ids=["long word", "wide", "combining", "newline and tab"],
)
def test_width_is_counted_in_columns(text, lines):
    assert screen(text, columns=10) == lines
