import pytest

from ollama_native.engine.grammar import Grammars
from ollama_native.request import Message, ToolChoice
from tests.chat import replies
from tests.chat.harmony.samples import (
    ANALYSIS,
    BUILT_IN,
    COMMENTARY,
    FINAL,
    HEADERS,
    NEXT,
    OSLO,
    SYNTAX,
    THOUGHT,
    TO_WEATHER,
    TOOLS,
    after,
)
from tests.grammar.spelling import END, Bytes

MARKERS = ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>")
WORDS = (" to", "=functions", ">{")
VOCABULARIES = {
    "control": {"special": MARKERS},
    "added": {"added": MARKERS},
    "mixed": {"special": MARKERS[-1:], "added": MARKERS[:-1]},
    "spelled": {},
}
CALL = TO_WEATHER + OSLO
ADD = '<|channel|>commentary to=functions.add<|message|>{"a": 1}'
REQUIRED = ToolChoice("required")
ASKED = Message("user", "Well?")


class Lexicon(Bytes):
    def __init__(self, special=(), added=()):
        super().__init__(special, added, WORDS)
        self.piece = self.pieces().__getitem__
        self.grammars = Grammars(self)
        self.encode = Bytes(words=[*special, *added, *WORDS]).encode_exactly


@pytest.fixture(scope="module", params=VOCABULARIES)
def lexicon(request):
    return Lexicon(**VOCABULARIES[request.param])


def writes(guide, lexicon, text):
    for token in lexicon.encode(text.encode()):
        if not replies.may_follow(guide, token):
            return False
        guide.accept(token)
    return True


@pytest.fixture
def check(lexicon):
    def check(allowed=(), refused=(), **fields):
        stages = SYNTAX.stages(replies.expect(**{"think": True, **fields}))
        for text in [*allowed, *refused]:
            guide = replies.guide(stages, lexicon)
            may_end = writes(guide, lexicon, text) and (guide.complete or replies.may_follow(guide, END))
            assert may_end == (text in allowed), text

    return check


def test_a_plain_chat_is_not_guided():
    assert not SYNTAX.stages(replies.expect(think=True))


def test_a_recipient_binds_the_name_and_the_arguments(check):
    starts = ["", THOUGHT, f"{THOUGHT}{COMMENTARY}Wait.{NEXT}"]
    wrong = [TO_WEATHER, TO_WEATHER + '{"city": 1}', TO_WEATHER + '{"a": 1}', CALL + "!", " to=python<|message|>1"]
    check(
        allowed=[*(start + header + OSLO for start in starts for header in HEADERS), ADD],
        refused=[start + text for start in starts for text in wrong],
        tools=TOOLS,
    )


def test_text_that_mentions_a_recipient_is_free(check):
    check(allowed=["Send it to=me", f"{ANALYSIS}to=x{NEXT}{FINAL} to=y"], tools=TOOLS)


def test_a_required_call_is_the_only_way_out(check):
    ways_out = ["", "No", ANALYSIS + "Hm.", THOUGHT, f"{THOUGHT}{FINAL}No", f"{THOUGHT}{COMMENTARY}No"]
    check([THOUGHT + header + OSLO for header in HEADERS], ways_out, tools=TOOLS, choice=REQUIRED)
    check([THOUGHT + ADD], [THOUGHT + CALL], tools=TOOLS, choice=ToolChoice("required", ("add",)))
    check([THOUGHT + CALL], [THOUGHT + FINAL + "{}"], tools=TOOLS, choice=REQUIRED, format="json")


def test_none_refuses_every_recipient(check):
    refused = [start + header + OSLO for start in ("", THOUGHT) for header in HEADERS]
    check([f"{THOUGHT}{FINAL}Go to=x", "Up to you"], refused, tools=TOOLS, choice=ToolChoice("none"))


def test_a_format_binds_the_final_channel_alone(check):
    allowed = [THOUGHT + FINAL + OSLO, f"{THOUGHT}<|channel|>final <|constrain|>json<|message|>{OSLO}"]
    refused = [OSLO, ANALYSIS + OSLO, THOUGHT, THOUGHT + FINAL + "No", THOUGHT + COMMENTARY + OSLO]
    check(allowed, [*refused, THOUGHT + CALL], format="json")
    check([*allowed, THOUGHT + CALL], refused, format="json", tools=TOOLS)
    check([THOUGHT + FINAL + "no"], [THOUGHT + FINAL + "maybe"], format=["yes", "no"])


def test_without_thinking_the_analysis_channel_stays_shut(check):
    check([FINAL + "Yes", CALL], [THOUGHT + CALL, f"{COMMENTARY}So{NEXT}{ANALYSIS}"], **after([ASKED], TOOLS, False))
    check([CALL], [THOUGHT + CALL], **after([ASKED], TOOLS, False), choice=REQUIRED)
    check(["Yes"], [f"Yes{NEXT}{ANALYSIS}"], **after([ASKED], think=False))
    check([OSLO], [FINAL + OSLO], **after([ASKED], think=False), format="json")
    check([FINAL + "Yes"], [THOUGHT + FINAL], think_budget=0)


@pytest.mark.parametrize(
    ("fields", "answer"),
    [({}, FINAL + "Yes"), ({"tools": TOOLS}, CALL), ({"format": "json"}, FINAL + OSLO)],
    ids=["text", "call", "format"],
)
def test_thinking_is_closed_at_its_budget(check, fields, answer):
    refused = [f"{ANALYSIS}Hmm.{NEXT}{answer}", THOUGHT + THOUGHT + answer]
    check([THOUGHT + answer], refused, think_budget=3, **fields)


def test_a_begun_turn_is_held_from_where_it_stands(check):
    content, thinking = ([ASKED, Message("assistant", **{part: "So"})] for part in ("content", "thinking"))
    check([OSLO], ["No"], **after(content), format="json")
    check([NEXT + CALL], ["", "No"], **after(content, TOOLS), choice=REQUIRED)
    check([f" on{NEXT}{FINAL}{OSLO}"], [OSLO], **after(thinking), format="json")
    check([f" on{NEXT}{CALL}"], [f" on{NEXT}{TO_WEATHER}1"], **after(thinking, TOOLS))


def test_built_in_tools_need_no_schema(check):
    search, python = (f"<|channel|>analysis to={name} code<|message|>" for name in ("browser.search", "python"))
    allowed = [search + '{"query": "a"}', python + "print(1 << 2)\nprint('é')", python + '{"code": "1"}']
    check(allowed, [search + "{}", search + "a", python, python + "{1}", python + "1<|end|>"], tools=BUILT_IN)


def test_a_model_that_ends_while_it_thinks_is_led_to_its_answer(lexicon):
    guide = replies.guide(SYNTAX.stages(replies.expect(think=True, format=["yes"])), lexicon)
    assert writes(guide, lexicon, f"{ANALYSIS}Hm.")
    assert guide.divert(END)
    assert writes(guide, lexicon, f"{NEXT}{FINAL}yes")
    assert guide.complete
