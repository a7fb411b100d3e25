import pytest
from hypothesis import given
from hypothesis import strategies as st

from ollama_native.engine.repetition import is_runaway
from ollama_native.engine.text import TextStream
from ollama_native.events import Logprob


def streamed(pieces, stops=()):
    stream, events = TextStream(stops), []
    for piece in pieces:
        events.append(stream.push(piece, Logprob("", 0.0, piece)))
        if stream.stopped:
            break
    return [event for event in [*events, stream.flush()] if event]


def test_a_character_comes_whole_with_all_of_its_tokens():
    events = streamed([b"a\xf0\x9f", b"\xa6", b"\x99"])
    assert [(event.text, len(event.logprobs)) for event in events] == [("a", 0), ("🦙", 3)]


@pytest.mark.parametrize("bad", [b"\xf0\x9f", b"\x99", b"\xff"])
def test_bytes_that_make_no_character_are_dropped(bad):
    assert "".join(event.text for event in streamed([b"a", bad, b"b", bad])) == "ab"


def test_text_is_held_only_while_it_could_become_a_stop_string():
    assert [event.text for event in streamed([b"a<", b"/", b"b>", b"<"], ["</s>"])] == ["a", "</b>", "<"]


def test_tokens_inside_a_stop_string_have_no_logprobs():
    events = streamed([b"a", b"b<", b"/s", b">"], ["</s>"])
    assert [logprob.bytes for event in events for logprob in event.logprobs] == [b"a", b"b<"]


@given(st.text("abé🦙", max_size=20), st.text("abé🦙", min_size=1, max_size=4), st.integers(1, 5))
def test_token_boundaries_do_not_change_the_text(text, stop, size):
    data = text.encode()
    events = streamed([data[start : start + size] for start in range(0, len(data), size)], [stop])
    assert "".join(event.text for event in events) == text.partition(stop)[0]


def test_of_two_stop_strings_in_one_token_the_earlier_wins():
    assert [event.text for event in streamed([b"one two three"], ["three", "two"])] == ["one "]


def first_runaway(tokens):
    return next((length for length in range(len(tokens) + 1) if is_runaway(tokens[:length])), None)


def test_loops_are_recognised():
    assert first_runaway([1, 2, 3] + [7] * 200) == 67
    assert first_runaway(list(range(100, 200)) + [1, 2, 3, 4, 5] * 200) == 640


def test_text_that_is_only_repetitive_goes_on():
    assert first_runaway(([0] * 40 + [1, 2]) * 8) is None
    assert first_runaway([token for row in range(200) for token in (1, 2, 3, 100 + row)]) is None
