"""Each prompt is what the vendor's template gives, but for the differences that are spelled out here."""

import random
import re
from dataclasses import replace

import pytest

from ollama_native.chat.named import RENDERERS
from ollama_native.errors import InvalidRequestError
from ollama_native.request import Message, ToolCall
from tests.chat.named.conversations import CALL, RESULT, SYSTEM, USER, WEATHER, assistant, random_chat, vendor_prompt

QWEN3, CODER, QWEN35 = "Qwen-Qwen3-0.6B", "Qwen3-Coder", "Qwen3.5-4B"
EMPTY_THOUGHT = "<think>\n\n</think>\n\n"
INSTRUCTIONS = re.compile("You have access to the following .*?:|If you choose to call.*</IMPORTANT>", re.DOTALL)


def qwen3(messages, tools, think):
    return vendor_prompt(QWEN3, messages, tools, enable_thinking=bool(think))


def qwen3_thinking(messages, tools, think):
    """The prompt opens the thinking, as Ollama's parser of this name expects."""
    return qwen3(messages, tools, False) if think is False else qwen3(messages, tools, True) + "<think>\n"


def qwen3_vl_instruct(messages, tools, think):
    """Upstream has no template of Qwen3-VL's, whose wording is Qwen3's."""
    if think:
        return qwen3_thinking(messages, tools, True)
    # A thinking of one newline is none, and keeps the template from looking for one in the content.
    plain = [replace(message, thinking="\n") for message in messages]
    prompt = qwen3([*plain, USER], tools, True)
    return prompt.removesuffix("<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\n") + "<|im_start|>assistant\n"


def qwen3_vl_thinking(messages, tools, think):
    return qwen3_vl_instruct(messages, tools, think is not False)


def qwen3_coder(messages, tools, think):
    """Ollama words the instructions, and ends the results, as Qwen3.5's template does."""
    wording = iter(INSTRUCTIONS.findall(vendor_prompt(QWEN35, [USER], [WEATHER])))
    prompt = INSTRUCTIONS.sub(lambda _: next(wording), vendor_prompt(CODER, messages, tools))
    return prompt.replace("</tool_response>\n<|im_end|>", "</tool_response><|im_end|>")


def qwen35(messages, tools, think):
    """With thinking off, Ollama replays none."""
    if think is not False:
        return vendor_prompt(QWEN35, messages, tools)
    history = vendor_prompt(QWEN35, messages, tools, add_generation_prompt=False)
    return re.sub("(?s)<think>\n.*?\n</think>\n\n", "", history) + f"<|im_start|>assistant\n{EMPTY_THOUGHT}"


def glm46(messages, tools, think):
    return vendor_prompt("GLM-4.6", messages, tools, enable_thinking=think is not False)


def glm47(messages, tools, think):
    """Ollama keeps the thinking of earlier turns, which the template does on request."""
    return vendor_prompt("GLM-4.7-Flash", messages, tools, enable_thinking=think is not False, clear_thinking=False)


REFERENCES = {
    "qwen3": qwen3,
    "qwen3-thinking": qwen3_thinking,
    "qwen3-vl-instruct": qwen3_vl_instruct,
    "qwen3-vl-thinking": qwen3_vl_thinking,
    "qwen3-coder": qwen3_coder,
    "qwen3.5": qwen35,
    "glm-4.6": glm46,
    "glm-4.7": glm47,
}


@pytest.mark.parametrize("name", RENDERERS)
def test_prompt_is_the_vendors(name):
    chance = random.Random(0)
    for _ in range(100):
        chat = (*random_chat(chance), chance.choice([None, True, False, "low"]))
        assert RENDERERS[name](*chat) == REFERENCES[name](*chat), chat


@pytest.mark.parametrize("name", ["qwen3-coder", "qwen3.5"])
def test_lone_words_are_json_as_in_ollama(name):
    messages = [USER, assistant(calls=[ToolCall("f", {"a": True, "b": None})]), RESULT]
    theirs, ours = REFERENCES[name](messages, [], None), RENDERERS[name](messages, [], None)
    assert ours != theirs
    assert ours == theirs.replace("True", "true").replace("None", "null")


@pytest.mark.parametrize(
    ("name", "think", "prefill", "end"),
    [
        ("qwen3", None, assistant("A "), f"assistant\n{EMPTY_THOUGHT}A "),
        ("qwen3-thinking", True, assistant("A", "T"), "assistant\n<think>\nT\n</think>\n\nA"),
        ("qwen3-thinking", True, assistant("", "T "), "assistant\n<think>\nT "),
        ("qwen3-thinking", True, assistant("<think>\nT"), "assistant\n<think>\nT"),
        ("qwen3-thinking", False, assistant("", "T"), f"assistant\n{EMPTY_THOUGHT}"),
        ("qwen3-vl-instruct", None, assistant("A", "T"), "assistant\nA"),
        ("qwen3-vl-thinking", None, assistant("A"), f"assistant\n{EMPTY_THOUGHT}A"),
        ("qwen3-vl-thinking", None, assistant("", "T"), "assistant\n<think>\nT"),
        ("qwen3-coder", None, assistant("```py\n"), "assistant\n```py\n"),
        ("qwen3-coder", None, assistant(calls=[CALL]), "</function>\n</tool_call>"),
        ("qwen3.5", True, assistant("A"), f"assistant\n{EMPTY_THOUGHT}A"),
        ("qwen3.5", False, assistant("A"), "assistant\nA"),
        ("qwen3.5", True, assistant("", "T"), "assistant\n<think>\nT"),
        ("glm-4.6", True, assistant("A", "T"), "U<|assistant|>\n<think>T</think>\nA"),
        ("glm-4.6", True, assistant("", "T"), "U<|assistant|>\n<think>T"),
        ("glm-4.7", True, assistant("A"), "U<|assistant|></think>A"),
        ("glm-4.7", True, assistant("", "T"), "U<|assistant|><think>T"),
    ],
)
def test_a_prefill_is_left_open(name, think, prefill, end):
    assert RENDERERS[name]([USER, prefill], [], think).endswith(end)


@pytest.mark.parametrize("name", RENDERERS)
@pytest.mark.parametrize("think", [True, False])
def test_an_empty_prefill_is_none(name, think):
    assert RENDERERS[name]([USER, assistant()], [], think) == RENDERERS[name]([USER], [], think)


@pytest.mark.parametrize("name", RENDERERS)
@pytest.mark.parametrize("roles", ["", "system", "tool", "user system system", "system assistant system tool user"])
def test_no_message_is_dropped_in_any_order(name, roles):
    messages = [Message(role, f"#{index}") for index, role in enumerate(roles.split())]
    assert re.findall(r"#\d", RENDERERS[name](messages, [WEATHER], None)) == [message.content for message in messages]


def test_another_role_gets_a_turn_or_is_refused():
    messages = [SYSTEM, Message("critic", "C")]
    assert "<|im_start|>critic\nC<|im_end|>" in RENDERERS["qwen3.5"](messages, [], None)
    with pytest.raises(InvalidRequestError, match='no role "critic"'):
        RENDERERS["glm-4.7"](messages, [], None)
