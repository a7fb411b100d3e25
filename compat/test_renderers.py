"""Named renderers: both servers give the same prompts, but for the differences that are spelled out here."""

import random
from dataclasses import replace

import pytest

from compat.models import ONE_THREAD
from compat.sides import digest_of
from compat.test_prompts import rendered
from ollama_native.chat.named import PARSERS
from ollama_native.request import Message, Request, ToolCall
from tests.chat.named.conversations import CALL, RESULT, SYSTEM, USER, WEATHER, assistant

SHARED = ["qwen3-coder", "qwen3-vl-instruct", "qwen3-vl-thinking", "qwen3.5", "glm-4.7"]


@pytest.fixture(scope="module", autouse=True)
def named_models(ollama, tiny_gguf):
    """One for each parser, of its name."""
    files = {"model.gguf": digest_of(tiny_gguf)}
    for name in PARSERS:
        renderer = name if name in SHARED else ""
        ollama.call("create", model=name, files=files, renderer=renderer, parser=name, parameters=ONE_THREAD)
    yield
    ollama.unload_all()
    for name in PARSERS:
        ollama.call("delete", model=name)


def prompts(both, name, *messages, tools=(), think=None):
    theirs, ours = (rendered(side, name, Request(messages=messages, tools=tools, think=think)) for side in both)
    return with_vendors_lines(theirs) if name == "qwen3-coder" else theirs, ours


def with_vendors_lines(prompt):
    """For Qwen3-Coder, only Ollama leaves a line empty before a call that follows no text."""
    return prompt.replace("assistant\n\n<tool_call>", "assistant\n<tool_call>")


def plain_chat(chance):
    """With only what both render alike."""
    messages = [SYSTEM] * chance.randint(0, 1)
    for _ in range(chance.randint(1, 3)):
        messages.append(Message("user", chance.choice(["Hi.", "Grüße, <世界> & 🦙", "two\nlines"])))
        for _ in range(chance.randint(0, 2)):
            calls = chance.sample([CALL, ToolCall("f", {}), ToolCall("g", {"z": 1.5, "a": True, "m": None})], 2)
            messages += [assistant(*chance.choice([("", ""), ("A", ""), ("A", "T")]), calls), RESULT, RESULT]
        messages.append(assistant("A", chance.choice(["", "T"])))
    return messages[:-1]


@pytest.mark.parametrize("name", SHARED)
def test_random_prompts(both, name, pytestconfig):
    chance = random.Random(pytestconfig.getoption("--prompt-seed"))
    for _ in range(pytestconfig.getoption("--prompts") // len(SHARED)):
        think = chance.choice([None, False, *([True] if PARSERS[name].thinking else [])])
        messages = plain_chat(chance)
        theirs, ours = prompts(both, name, *messages, tools=chance.choice([(), (WEATHER,)]), think=think)
        assert theirs == ours, (messages, think)


@pytest.mark.parametrize("name", SHARED[:-1])
@pytest.mark.parametrize("think", [None, False])
def test_prefill(both, name, think):
    theirs, ours = prompts(both, name, USER, assistant("A", "T"), think=think)
    assert theirs == ours


@pytest.mark.parametrize("name", sorted(PARSERS.keys() - {"glm-4.6"}))
def test_capabilities(both, name):
    theirs, ours = (side.call("show", model=name)["capabilities"] for side in both)
    assert theirs == ours


@pytest.mark.parametrize("name", SHARED)
def test_only_we_keep_schemas_and_numbers_whole(both, name):
    parameters = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 77}}}
    tool = {"type": "function", "function": {"name": "f", "parameters": parameters}}
    called = assistant(calls=[ToolCall("f", {"n": 9007199254740993})])
    theirs, ours = prompts(both, name, USER, called, RESULT, tools=(tool,))
    assert [(kept in theirs, kept in ours) for kept in ("maximum", "9007199254740993")] == [(False, True)] * 2


@pytest.mark.parametrize("name", ["qwen3-coder", "qwen3.5", "glm-4.7"])
def test_only_we_write_json_as_the_vendor_does(both, name):
    theirs, ours = prompts(both, name, USER, assistant(calls=[ToolCall("f", {"a": [1, "<"]})]), RESULT)
    assert theirs != ours == theirs.replace('[1,"\\u003c"]', '[1, "<"]')


def test_only_we_keep_a_second_system_message(both):
    theirs, ours = prompts(both, "qwen3-coder", SYSTEM, USER, replace(SYSTEM, content="S2"), USER)
    assert ours != theirs == ours.replace("<|im_start|>system\nS2<|im_end|>\n", "")


def test_only_we_close_the_thinking_before_a_call(both):
    theirs, ours = prompts(both, "qwen3-vl-thinking", USER, assistant("", "T", [CALL]), RESULT)
    assert ours != theirs == ours.replace("\n</think>\n\n", "")


def test_only_we_continue_a_prefill_of_glm(both):
    theirs, ours = prompts(both, "glm-4.7", USER, assistant("A"))
    assert theirs == ours + "<|assistant|><think>"


def test_only_we_leave_the_thinking_of_a_prefill_open(both):
    theirs, ours = prompts(both, "qwen3.5", USER, assistant("", "T"))
    assert theirs == ours + "\n</think>\n\n"
