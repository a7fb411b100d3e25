import pytest

from ollama_native.engine.guide import WATCHED_BYTES
from ollama_native.rules import Bound, Exit, Free, Regex, series
from tests.chat.replies import END, guide, may_follow, vocabulary

LEXICON = vocabulary(("<|call|>",), (">1", ">x", ">1;", ">1;;", "<b>", "é"))
NUMBER = {
    "text": Free((Exit("<a>", "number"), Exit("<b>", None))),
    "number": Bound(series(Regex("[0-9]"), ";"), "text"),
}


def after(stages, text):
    led = guide(stages, LEXICON)
    for token in LEXICON.encode(text):
        assert may_follow(led, token)
        led.accept(token)
    return led


def follows(led, text):
    (token,) = LEXICON.encode(text)
    return may_follow(led, token)


def test_a_token_that_runs_past_an_exit_must_suit_the_next_stage():
    led = after(NUMBER, "<a")
    assert [follows(led, text) for text in (">", ">1", ">1;", ">x", ">1;;")] == [True, True, True, False, False]
    assert after(NUMBER, "<a>1").matcher.forced() == LEXICON.encode(";")
    assert after(NUMBER, "<a>1;").matcher is None


def test_an_exit_to_nowhere_is_never_completed():
    assert not follows(after(NUMBER, ""), "<b>")
    assert not follows(after(NUMBER, "< <b"), ">")


def test_what_a_lookahead_saw_is_part_of_the_next_stage():
    stages = {"text": Free((Exit(r"(?=<\|call\|>é)", "call"),)), "call": Bound("<|call|>é!")}
    assert after(stages, "a<|call|>é!").complete


@pytest.mark.parametrize("padding", [1, WATCHED_BYTES - 1, WATCHED_BYTES, 3 * WATCHED_BYTES])
def test_the_start_of_a_stage_is_not_mistaken(padding):
    stages = {"text": Free((Exit(r"\A *x", None), Exit("<a>", "end"))), "end": Bound("!")}
    assert not follows(after(stages, "  "), "x")
    assert follows(after(stages, "y" + " " * padding), "x")
    assert after(stages, "y" * padding + "<a>!").complete


def test_a_stage_that_may_not_end_leads_on_instead():
    led = after({"text": Free(may_end=False, on_end="end"), "end": Bound("!")}, "a")
    assert (led.may_stop, led.admits(END), led.divert(ord("a")), led.matcher) == (False, False, False, None)
    assert led.divert(END)
    assert led.matcher.allowed_prefix([ord("!")]) == 1


def test_only_the_last_stage_can_force_the_end_of_the_reply():
    stages = {"first": Bound("ab", "last"), "last": Bound("cd")}
    assert not after(stages, "").forces_the_rest
    assert after(stages, "ab").forces_the_rest
