"""Each parser reads what its renderer's model writes."""

import pytest

from ollama_native.chat.named import PARSERS, RENDERERS
from ollama_native.events import Text
from ollama_native.request import ToolChoice
from ollama_native.store.capabilities import PARSER_GRANTS
from tests.chat.named.conversations import CALL, CLOCK, USER, WEATHER, assistant
from tests.chat.replies import allows, expect, read

THINKERS = [name for name, parser in PARSERS.items() if parser.thinking]


def exchange(name, said, think, prefill=(), **fields):
    """What is expected after a query, and the text with which the model would go on to say this."""
    messages, tools = [USER, *prefill], [WEATHER, CLOCK]
    prompt, whole = (RENDERERS[name](chat, tools, think) for chat in (messages, [USER, said]))
    assert whole.startswith(prompt)
    return expect(tools, think=think, prompt=prompt, messages=messages, **fields), whole.removeprefix(prompt)


@pytest.mark.parametrize("name", RENDERERS)
def test_a_rendered_reply_is_allowed_and_read_back(name):
    thinking = "Hm, a < b." if name in THINKERS else ""
    expected, text = exchange(name, assistant("Let me look.", thinking, [CALL, CALL]), name in THINKERS)
    assert read(PARSERS[name], expected, text) == Text("Let me look.", thinking=thinking, tool_calls=(CALL, CALL))
    assert allows(PARSERS[name], expected, text)
    assert not allows(PARSERS[name], expected, text.replace("city", "town"))


@pytest.mark.parametrize("name", THINKERS)
def test_thinking_comes_before_a_required_call(name):
    expected, text = exchange(name, assistant("", "Hm.", [CALL]), True, choice=ToolChoice("required"))
    assert allows(PARSERS[name], expected, text.lstrip())
    assert not allows(PARSERS[name], expected, text.lstrip().partition(PARSERS[name].calls.opening)[0] + "No.")


@pytest.mark.parametrize("name", THINKERS)
def test_with_thinking_off_all_is_content(name):
    expected = expect(think=False, prompt=RENDERERS[name]([USER], [], False))
    assert read(PARSERS[name], expected, "Hello.") == Text("Hello.")


@pytest.mark.parametrize("name", THINKERS)
def test_a_prefill_is_continued_in_its_own_part(name):
    said = assistant("It is cold.", "Oslo is far north.")
    expected, text = exchange(name, said, True, [assistant("", "Oslo is")])
    assert read(PARSERS[name], expected, text) == Text("It is cold.", thinking=" far north.")
    expected, text = exchange(name, said, True, [assistant("It is", said.thinking)])
    assert read(PARSERS[name], expected, text) == Text(" cold.")


@pytest.mark.parametrize("name", ["qwen3-thinking", "qwen3.5"])
def test_qwen_may_call_without_closing_its_thinking(name):
    expected, text = exchange(name, assistant("", "Hm.", [CALL]), True)
    assert read(PARSERS[name], expected, text.replace("</think>", "")) == Text(thinking="Hm.", tool_calls=(CALL,))


def test_passthrough_reads_nothing_into_a_reply():
    text = ' <think>T</think><tool_call>{"name": "clock", "arguments": {}}</tool_call>\n'
    assert read(PARSERS["passthrough"], expect([CLOCK]), text) == Text(text)


@pytest.mark.parametrize(("name", "parser"), PARSERS.items(), ids=PARSERS)
def test_the_store_lists_what_a_parser_can_do(name, parser):
    granted = [capability for capability, part in [("tools", parser.calls), ("thinking", parser.thinking)] if part]
    assert list(PARSER_GRANTS.get(name, ())) == granted
