import json
import re

import jinja2
import pytest

from ollama_native.chat import harmony
from ollama_native.jinja.template import JinjaTemplate
from ollama_native.native import core
from ollama_native.request import Message, ToolCall
from tests import upstream
from tests.chat.harmony.samples import ANALYSIS, BUILT_IN, COMMENTARY, FINAL, GO, NEXT, TOOLS, over, prompt
from tests.chat.replies import tool

VENDORS = "openai-gpt-oss-120b"
ASKED = Message("user", "Well?")
WEATHER, ADD = ToolCall("get-weather", {"city": "Oslo"}, "w"), ToolCall("add", {"a": 2**60}, "a")


def _refuse(reason):
    raise AssertionError(reason)


@pytest.fixture(scope="module")
def vendor():
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = json.dumps
    environment.globals |= {"strftime_now": lambda _: "today", "raise_exception": _refuse}
    template = environment.from_string(upstream.template(VENDORS))

    def render(messages, tools, think):
        given = [{key: value for key, value in vars(m).items() if value or key == "content"} for m in messages]
        return template.render(messages=given, tools=tools, reasoning_effort=think, add_generation_prompt=True)

    return over(render)


@pytest.fixture(scope="module")
def native(text_gguf):
    """The vendor's template in llama.cpp's engine, which is what a model without a Go template gets."""
    model = core.Model([str(text_gguf)], dry_run=True)
    return harmony.layout(JinjaTemplate(model, upstream.template(VENDORS)).layout().render)


@pytest.fixture(params=["go", "vendor", "native"])
def layout(request):
    return GO if request.param == "go" else request.getfixturevalue(request.param)


def exchanges(text):
    """The recipient and body of each call, and the sender and body of each result."""
    found = re.findall(r"<\|start\|>(?:assistant to=([^<]+)|(\S+) to=assistant).*?<\|message\|>(.*?)<\|", text)
    return [((to or sender).removeprefix("functions."), body.replace(" ", "").strip('"')) for to, sender, body in found]


@pytest.mark.parametrize(
    ("think", "level"), [(None, "medium"), (True, "medium"), ("low", "low"), ("max", "high"), (False, "low")]
)
def test_think_is_a_reasoning_level(layout, think, level):
    assert f"Reasoning: {level}" in prompt(layout, [ASKED], think=think)


def test_with_nothing_to_think_or_call_the_answer_is_opened(layout):
    assert prompt(layout, [ASKED], think=False).endswith(f"Well?{NEXT}{FINAL}")
    assert prompt(layout, [ASKED], TOOLS, think=False).endswith(f"Well?{NEXT}")


def test_each_call_is_followed_by_its_result_under_a_valid_name(layout):
    calls = Message("assistant", tool_calls=(WEATHER, ADD))
    weather, add = (
        [("get_weather", '{"city":"Oslo"}'), ("get_weather", "rain")],
        [("add", f'{{"a":{2**60}}}'), ("add", "2")],
    )
    for results, order in [
        ([Message("tool", "rain"), Message("tool", "2")], weather + add),
        ([Message("tool", "2", tool_call_id="a"), Message("tool", "rain", tool_call_id="w")], add + weather),
        ([Message("tool", "2", tool_name="add"), Message("tool", "rain", tool_name="get-weather")], add + weather),
    ]:
        text = prompt(layout, [ASKED, calls, *results], TOOLS)
        assert exchanges(text) == order
        assert re.findall(r"type (\S+?)[ ;]", text) == ["get_weather", "add"]


def test_names_that_collide_differ_in_declarations_and_history(layout):
    history = [ASKED, Message("assistant", tool_calls=(ToolCall("a.b", {}),)), Message("tool", "1")]
    text = prompt(layout, history, [tool("a-b"), tool("a_b")])
    assert re.findall(r"type (\S+?)[ ;]", text) == ["a_b_2", "a_b"]
    assert exchanges(text) == [("a_b_3", "{}"), ("a_b_3", "1")]


def test_a_built_in_tool_is_a_function_where_the_template_has_no_section_for_it(native):
    history = [ASKED, Message("assistant", tool_calls=(ToolCall("browser.search", {}),)), Message("tool", "1")]
    ours, theirs = (prompt(layout, history, BUILT_IN) for layout in (GO, native))
    assert ("namespace browser" in ours, exchanges(ours)[1]) == (True, ("browser.search", "1"))
    assert ("type browser_search = (_: {\nquery: string," in theirs, exchanges(theirs)[1][0]) == (
        True,
        "browser_search",
    )


def test_the_thinking_before_a_call_is_shown_until_the_turn_is_over(native):
    turn = [ASKED, Message("assistant", "One moment.", "Hm.", tool_calls=(ADD,)), Message("tool", "2")]
    assert f"{ANALYSIS}Hm.{NEXT} to=functions.add" in prompt(native, turn, TOOLS)
    assert "Hm." not in prompt(native, [*turn, Message("assistant", "Two."), ASKED], TOOLS)


def test_no_instruction_is_dropped(layout):
    messages = [Message("system", "One."), ASKED, Message("developer", "Two."), Message("system", "Three.")]
    assert "One.\n\nTwo.\n\nThree." in prompt(layout, messages)


@pytest.mark.parametrize(
    ("begun", "think", "ending"),
    [
        ({}, True, ""),
        ({"content": "So"}, True, f"{FINAL}So"),
        ({"thinking": "Hm"}, True, f"{ANALYSIS}Hm"),
        ({"thinking": "Hm"}, False, f"{ANALYSIS}Hm{NEXT}{FINAL}"),
        ({"content": "So", "thinking": "Hm"}, True, f"{ANALYSIS}Hm{NEXT}{FINAL}So"),
        (
            {"content": "So", "tool_calls": (WEATHER,)},
            True,
            f'{COMMENTARY}So{NEXT}<|channel|>commentary to=functions.get_weather<|message|>{{"city": "Oslo"}}'
            "<|call|><|start|>assistant",
        ),
    ],
)
def test_a_last_turn_of_the_assistant_is_left_open(layout, begun, think, ending):
    messages = [ASKED, Message("assistant", "Earlier"), ASKED, Message("assistant", **begun)]
    assert prompt(layout, messages, think=think).endswith(f"Earlier<|end|><|start|>user<|message|>Well?{NEXT}{ending}")
