import json
import re
from dataclasses import replace

import pytest

from ollama_native.errors import InvalidRequestError
from ollama_native.jinja import JinjaTemplate
from ollama_native.jinja.history import linked, one_call_a_turn
from ollama_native.jinja.numbers import Numbers
from ollama_native.jinja.rendering import Rendering
from ollama_native.request import Message, ToolCall
from tests import upstream
from tests.chat.replies import tool
from tests.jinja.vendors import NOTE, QUESTION, TOOLS, WEATHER

QWEN3 = "Qwen-Qwen3-0.6B"
NUMBERS = [9007199254740993, 2**63, 2**64 + 1, -(10**40), 0.1234567890123, 1e-9, 1e300, 2.5, -7, True]


def calling(*calls):
    return Message("assistant", tool_calls=calls)


def result(text, **fields):
    return Message("tool", text, **fields)


def test_a_schema_reaches_the_prompt_whole_and_in_order(vendor):
    parameters = {
        "type": "object",
        "properties": {"z": {"$ref": "#/$defs/Z"}, "a": {"oneOf": [{"const": "é"}, True], "enum": NUMBERS}},
        "additionalProperties": False,
        "$defs": {"Z": {"type": ["integer", "null"], "minimum": 0, "maximum": 2**64 - 1, "default": None}},
    }
    prompt = vendor(QWEN3).prompt(tools=[{"type": "function", "function": {"name": "f", "parameters": parameters}}])
    assert json.dumps(parameters, ensure_ascii=False) in prompt


@pytest.mark.parametrize("name", [QWEN3, "Qwen3-Coder", "google-gemma-4-31B-it", "LFM2.5-8B-A1B", "ByteDance-Seed-OSS"])
def test_numbers_in_the_history_keep_every_digit(vendor, name):
    arguments = {f"key_{letter}": number for letter, number in zip("abcdefghi", NUMBERS, strict=False)}
    # These look like stand-ins.
    lookalikes = " ".join(f"{stem}00000001" for stem in range(7391826, 7391926))
    chat = [Message("user", lookalikes), calling(ToolCall("f", arguments)), result("Done")]
    prompt = vendor(name).prompt(chat, TOOLS)
    assert lookalikes in prompt
    for key, number in arguments.items():
        assert json.loads(re.search(rf"{key}\W*?(-?\d[\d.e+-]*)", prompt)[1]) == number


@pytest.mark.parametrize("field", ["role", "content", "thinking", "tool_name", "tool_call_id"])
def test_no_text_of_a_message_is_taken_for_a_stand_in(vocabulary, field):
    source = "{% for m in messages %}{{ m | tojson }}{% endfor %}"
    lookalikes = "739182600000001 739182699999991"
    chat = [QUESTION, calling(ToolCall("f", {"a": 2**64})), result("Done"), replace(result("x"), **{field: lookalikes})]
    assert lookalikes in Rendering(vocabulary, source).text(chat, [], False)


def test_a_number_that_a_template_calculates_from_a_stand_in_is_left_alone():
    numbers = Numbers()
    stand_in = numbers.hidden(2**64)
    assert numbers.restored(f"{stand_in} {stand_in + 10}") == f"{2**64} {stand_in + 10}"


def test_results_are_matched_by_id_then_by_name_then_in_order():
    calls = calling(ToolCall("a", {}, "x"), ToolCall("b", {}), ToolCall("c", {}), ToolCall("d", {}, "y"))
    results = [result("1", tool_call_id="y"), result("2", tool_name="c"), result("3"), result("4"), result("5")]
    turn, *found = linked([calls, *results], short_ids=False)
    assert [call.id for call in turn.tool_calls] == ["x", "call00001", "call00002", "y"]
    assert [(each.tool_name, each.tool_call_id) for each in found] == [
        ("d", "y"),
        ("c", "call00002"),
        ("a", "x"),
        ("b", "call00001"),
        ("", "call00003"),
    ]


def test_each_call_gets_a_turn_and_keeps_its_result():
    calls = [ToolCall(name, {}, name) for name in "abc"]
    chat = [QUESTION, Message("assistant", "So.", tool_calls=tuple(calls)), *(result(i, tool_call_id=i) for i in "ca")]
    turns = [(each.content, *each.tool_calls) for each in one_call_a_turn([*chat, QUESTION])]
    assert turns[1:-1] == [("So.", calls[0]), ("a",), ("", calls[1]), ("", calls[2]), ("c",)]


@pytest.mark.parametrize("given", ["", "call_8f2kq0zz", "toolu_01A09q90qw90lq917835lq9"])
def test_mistral_gets_ids_that_it_takes_and_the_same_in_the_next_turn(vendor, given):
    model = vendor("Mistral-Small-3.2-24B-Instruct-2506")
    chat = [QUESTION, calling(ToolCall("get_weather", {}, given)), result("Rain", tool_call_id=given)]
    prompt = model.prompt(chat, TOOLS)
    assert prompt.count(re.search(r"\[CALL_ID]([A-Za-z0-9]{9})\[", prompt)[1]) == 2
    assert model.prompt([*chat, calling(NOTE), result("Kept")], TOOLS).startswith(prompt)


@pytest.mark.parametrize(
    ("name", "think", "sign"),
    [
        (QWEN3, False, r"<think>\n\n</think>\n\n\Z"),
        (QWEN3, "low", r"assistant\n\Z"),
        ("deepseek-ai-DeepSeek-V3.1", True, r"<think>\Z"),
        ("deepseek-ai-DeepSeek-V3.1", False, r"</think>\Z"),
        ("ByteDance-Seed-OSS", False, r"</seed:cot_budget_reflect>"),
        ("Cohere2MoE", False, r"<\|END_THINKING\|>\Z"),
        ("tencent-Hy3", True, r"<think:opensource>\Z"),
        ("tencent-Hy3", "low", "reasoning_effort:low"),
        ("openai-gpt-oss-120b", "low", "Reasoning: low"),
        ("openai-gpt-oss-120b", False, "Reasoning: medium"),
        ("muse-spark", "max", "Reasoning strength: 256"),
    ],
)
def test_think_reaches_the_template_s_own_switch(vendor, name, think, sign):
    assert re.search(sign, vendor(name).prompt(think=think))


@pytest.mark.parametrize(
    ("name", "last", "end"),
    [
        (QWEN3, Message("assistant", "It is"), "</think>\n\nIt is"),
        (QWEN3, Message("assistant", thinking="Let me"), "<think>\nLet me"),
        (QWEN3, Message("assistant"), "assistant\n"),
        (QWEN3, calling(WEATHER), "</tool_call><|im_end|>\n<|im_start|>assistant\n"),
        ("LFM2-8B-A1B", Message("assistant", "It is"), "<|im_start|>assistant\nIt is"),
        ("Cohere2MoE", Message("assistant", "It is"), "<|END_THINKING|><|START_TEXT|>It is"),
        ("Kimi-K3", Message("assistant", "It is"), '"<|sep|><|open|>response<|sep|>It is'),
    ],
)
def test_the_assistant_s_last_message_is_left_open(vendor, name, last, end):
    model = vendor(name)
    assert model.prompt([QUESTION, last], think=model.layout.thinks).endswith(end)


def test_a_template_that_shows_no_calls_gets_them_as_content(vendor):
    prompt = vendor("LFM2-8B-A1B").prompt([QUESTION, calling(ToolCall("f", {"a": "b"})), result("Done")], TOOLS)
    assert 'assistant\n<|tool_call_start|>[f(a="b")]<|tool_call_end|><|im_end|>' in prompt


def test_a_file_s_template_for_tools_serves_only_chats_with_tools(vocabulary):
    plain = "{% for m in messages %}[{{ m.content }}]{% endfor %}"
    hermes = upstream.template("NousResearch-Hermes-3-Llama-3.1-8B-tool_use")
    metadata = {"tokenizer.chat_template": plain, "tokenizer.chat_template.tool_use": hermes}
    layout = JinjaTemplate.of(vocabulary, metadata).layout()
    assert layout.takes_tools
    assert "".join(text for text, _ in layout.render([QUESTION], (), False)) == f"[{QUESTION.content}]"
    assert "take_note" in "".join(text for text, _ in layout.render([QUESTION], TOOLS, False))
    broken = JinjaTemplate.of(vocabulary, metadata | {"tokenizer.chat_template.tool_use": "{% if %}"})
    assert not broken.layout().takes_tools
    assert JinjaTemplate.of(vocabulary, {"tokenizer.chat_template": 1}) is None


def test_what_a_template_refuses_is_the_request_s_fault(vendor, vocabulary):
    with pytest.raises(InvalidRequestError, match="roles must alternate"):
        vendor("google-gemma-2-2b-it").prompt([QUESTION, QUESTION])
    with pytest.raises(InvalidRequestError, match="not valid Unicode"):
        vendor(QWEN3).prompt(tools=[tool("f", x={"const": "\ud800"})])
    picky = JinjaTemplate(vocabulary, "{{ 'ok' if messages[0].content == 'Hi' else raise_exception('Say Hi') }}")
    assert picky.layout().render([Message("user", "Hi")], (), False) == [("ok", False)]
