"""Go templates in the shapes of well-known models: what the models write is allowed, and read back."""

from dataclasses import dataclass
from itertools import product

import pytest

from ollama_native import Model
from ollama_native.chat.gosyntax import go_syntax
from ollama_native.chat.gotemplate import Template
from ollama_native.chat.reply.cursor import Cursor
from ollama_native.chat.reply.json_calls import HERMES, LISTED
from ollama_native.chat.reply.json_form import MARKER
from ollama_native.chat.reply.tagged import Tagged, Thinking
from ollama_native.events import Text
from ollama_native.request import ModelSpec, Preset, ToolCall, ToolChoice
from tests.chat.replies import allows, expect, read, read_pieces, tool

NAME, ARGUMENTS = "{{ .Function.Name }}", "{{ .Function.Arguments }}"
OBJECT = '{"name": "NAME", "arguments": ARGS}'
COMPACT = '{"name":"NAME","arguments":ARGS}'
LLAMA = '{"name": "NAME", "parameters": ARGS}'
COHERE = '\n    {\n        "tool_name": "NAME",\n        "parameters": ARGS\n    }'
DEEPSEEK = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>NAME\n```json\nARGS\n```<｜tool▁call▁end｜>"


def each(call):
    return "{{ range .ToolCalls }}" + call.replace("NAME", NAME).replace("ARGS", ARGUMENTS) + "{{ end }}"


def template(calls, end="<|end|>", thinking=""):
    return Template(
        "{{ .Tools }}{{ range .Messages }}<|{{ .Role }}|>" + thinking
        + "{{ if .Content }}{{ .Content }}{{ else if .ToolCalls }}" + calls + "{{ end }}" + end
        + "{{ end }}<|assistant|>"
    )  # fmt: skip


@dataclass(frozen=True)
class Family:
    template: Template
    opening: str
    written: tuple[str, str, str, str]
    """By the model: before the calls, each of them, between them and after them."""

    @property
    def syntax(self):
        return go_syntax(self.template)

    def reply(self, *calls):
        head, call, separator, tail = self.written
        return head + separator.join(call.replace("NAME", name).replace("ARGS", text) for name, text in calls) + tail

    def allows(self, expected, text):
        special = sorted(set(MARKER.findall(self.reply(WEATHER, CLOCK))))
        return allows(self.syntax, expected, text, special)


THINKS = "{{ if .Thinking }}<think>{{ .Thinking }}</think>\n{{ end }}"
QWEN = "<tool_call>\n" + each(OBJECT + "\n") + "</tool_call>"
TAGGED = ("", f"<tool_call>\n{OBJECT}\n</tool_call>", "\n", "")
FAMILIES = {
    "mistral": Family(
        template(f"[TOOL_CALLS] [{each(OBJECT)}]", "</s>"), "[TOOL_CALLS]", ("[TOOL_CALLS][", OBJECT, ", ", "]")
    ),
    "command-r-plus": Family(
        template(f"\nAction: ```json\n[{each(COHERE)}\n]```", "<|END_OF_TURN_TOKEN|>"),
        "Action: ```json\n[",
        ("Action: ```json\n[", COHERE, ",", "\n]\n```"),
    ),
    "firefunction": Family(template(f" functools[{each(OBJECT)}]"), "functools[", (" functools[", OBJECT, ",", "]")),
    "llama3-groq": Family(template(f"<tool_call>\n{each(OBJECT)}\n</tool_call>", "<|eot_id|>"), "<tool_call>", TAGGED),
    "xlam": Family(
        Template(
            "{{ .Tools }}{{ range .Messages }}{{ if .ToolCalls }}## assistant:\n"
            + '{"tool_calls": [' + each(OBJECT) + "]}{{ else }}## {{ .Role }}:\n{{ .Content }}{{ end }}"
            + "\n<|EOT|>\n{{ end }}## assistant:"
        ),
        "{",
        ('\n{\n    "tool_calls": [\n    ', OBJECT, ",\n    ", "\n    ]\n}"),
    ),
    "nemotron": Family(
        template("\n" + each(f"<toolcall> {OBJECT} </toolcall> "), "\n"),
        "<toolcall>",
        (" ", f"<toolcall> {OBJECT} </toolcall>", " ", ""),
    ),
    "llama3.x": Family(template("\n" + each("\n" + LLAMA), "<|eot_id|>"), "{", ("", LLAMA, "; ", "")),
    "qwen2.5": Family(template(QWEN, "<|im_end|>\n"), "<tool_call>", TAGGED),
    "qwen3": Family(template(QWEN, thinking=THINKS), "<tool_call>", ("<tool_call>\n", OBJECT, "\n", "\n</tool_call>")),
    "deepseek-r1": Family(
        template(f"<｜tool▁calls▁begin｜>{each(DEEPSEEK)}<｜tool▁calls▁end｜>", "<｜end▁of▁sentence｜>", THINKS),
        "<｜tool▁calls▁begin｜>",
        ("<｜tool▁calls▁begin｜>", DEEPSEEK, "\n", "<｜tool▁calls▁end｜>"),
    ),
    "smollm2": Family(
        template(f"<tool_call>[{each(OBJECT)}]</tool_call>"),
        "<tool_call>",
        ("<tool_call>[", OBJECT, ", ", "]</tool_call>"),
    ),
    "granite": Family(template("<|tool_call|>" + each(OBJECT)), "<|tool_call|>", ("<|tool_call|>[", OBJECT, ", ", "]")),
    "phi4-mini": Family(
        template(f"<|tool_call|>[{each(COMPACT[:-1])}]<|/tool_call|>"),
        "<|tool_call|>",
        ("<|tool_call|>[", COMPACT, ",", "]<|/tool_call|>"),
    ),
    "bare list": Family(template(f"[{each(OBJECT)}]"), "[", ("[", OBJECT, ", ", "]")),
}  # fmt: skip
every_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)

TOOLS = [tool("weather", city="string", at="integer"), tool("weather_clock")]
WEATHER, CLOCK = ("weather", r'{"city": "}\"{", "at": 9007199254740993}'), ("weather_clock", "{}")
CALLS = (ToolCall("weather", {"city": '}"{', "at": 9007199254740993}), ToolCall("weather_clock", {}))
AUTO, REQUIRED = expect(TOOLS), expect(TOOLS, ToolChoice("required"))


@every_family
def test_parallel_calls_are_read_wherever_they_are_cut(family):
    assert family.syntax.calls.opening == family.opening
    assert read(family.syntax, AUTO, family.reply(WEATHER, CLOCK)) == Text(tool_calls=CALLS)


@every_family
def test_the_rule_allows_what_the_model_writes(family):
    for expected in (AUTO, REQUIRED):
        assert family.allows(expected, family.reply(WEATHER))
        assert family.allows(expected, family.reply(WEATHER, CLOCK))


@every_family
def test_the_rule_refuses_what_is_no_valid_call(family):
    assert not family.allows(AUTO, family.reply(("weather", "{}")))
    assert not family.allows(AUTO, family.reply(WEATHER, ("weather", '{"city": 1, "at": 1}')))
    assert not family.allows(REQUIRED, family.reply(("other", "{}")))
    assert not family.allows(expect(TOOLS, ToolChoice(parallel=False)), family.reply(WEATHER, CLOCK))


@every_family
def test_a_broken_call_is_content(family):
    whole = family.reply(WEATHER)
    for text in (whole[: whole.index("993")], family.reply(("other", "{}")), family.reply(("weather", "{city}"))):
        assert read_pieces(family.syntax, AUTO, text) == Text(text)


@every_family
def test_text_before_a_call_is_content_and_makes_a_bare_call_content_too(family):
    text = "Let me see.\n" + family.reply(CLOCK)
    told = Text("Let me see.", tool_calls=CALLS[1:]) if family.opening not in "{[" else Text(text)
    assert read_pieces(family.syntax, AUTO, text) == told


LONG = {
    "string": lambda family: family.reply(("weather", '{"city": "' + ("Some {words}. " * 7 + "\\n") * 1000 + '"}')),
    "space": lambda family: family.reply(CLOCK).replace("{}", " " * 50_000 + "{}") + " " * 50_000,
    "calls": lambda family: family.reply(*[("weather", '{"city": "' + "x" * 1000 + '"}')] * 100),
    "false starts": lambda family: (family.written[0] + family.written[1][:15] + "?" * 500) * 200,
}


@pytest.mark.parametrize(
    ("name", "kind"), [*product(FAMILIES, ["string"]), *product(["mistral", "llama3.x", "deepseek-r1"], [*LONG][1:])]
)
def test_the_work_grows_only_with_the_length(name, kind, monkeypatch):
    family = FAMILIES[name]
    text, handled = LONG[kind](family), []

    def counted(method):
        def run(*arguments):
            handled.append(len(result := method(*arguments)))
            return result

        return run

    # All text that the cursor copies or scans goes through these.
    for step in ("unread", "since", "_pass"):
        monkeypatch.setattr(Cursor, step, counted(getattr(Cursor, step)))
    reply = read_pieces(family.syntax, AUTO, [text[start : start + 50] for start in range(0, len(text), 50)])
    assert len(reply.tool_calls) == {"calls": 100, "false starts": 0}.get(kind, 1)
    assert len(text) >= 100_000
    assert sum(handled) + len(handled) < 10 * len(text)


@pytest.mark.parametrize("name", ["qwen3", "deepseek-r1"])
def test_thinking_precedes_calls(name):
    family, expected = FAMILIES[name], expect(TOOLS, think=True)
    text = "<think>\nWhich?</think>\n\n" + family.reply(CLOCK)
    assert family.syntax.thinking == Thinking("<think>", "</think>")
    assert read(family.syntax, expected, text) == Text(thinking="Which?", tool_calls=CALLS[1:])
    assert family.allows(expected, text)


def test_a_template_without_tools_has_no_calls():
    assert go_syntax(Template("{{ range .Messages }}{{ .Content }}" + each(OBJECT) + "{{ end }}")) == Tagged()


def test_a_tag_that_stands_in_no_condition_opens_calls_too():
    source = "{{ .Tools }}{{ range .Messages }}{{ .Content }}" + each(f"<call>{OBJECT}</call>") + "<|end|>{{ end }}"
    assert go_syntax(Template(source)).calls.opening == "<call>"


@pytest.mark.parametrize(
    ("shown", "written"),
    [
        ("{{ if true }}\n{{ end }}", OBJECT),
        ("<call>" + each("NAME()") + "</call>", f"<call>{OBJECT}</call>"),
        ("\n" + each("[CALLS] [NAME]"), f"[CALLS][{OBJECT}, {OBJECT}]"),
        ("<call>{{ .Missing }}", f"<call>{OBJECT}"),
    ],
)
def test_json_after_the_prefix_is_a_call_where_the_template_shows_none(shown, written):
    syntax, text = go_syntax(template(shown)), written.replace("NAME", "weather_clock").replace("ARGS", "{}")
    assert read(syntax, AUTO, text) == Text(tool_calls=CALLS[1:] * written.count("NAME"))
    assert allows(syntax, REQUIRED, text)


def instructing(instructions):
    return go_syntax(Template(instructions + "{{ .Tools }}{{ range .Messages }}{{ .Content }}{{ end }}"))


def test_a_template_that_never_shows_calls_is_taken_at_its_word():
    assert instructing(f"Call within <tool_call></tool_call>, so: <tool_call>\n{OBJECT}\n</tool_call>").calls == HERMES
    assert instructing(f"Call so: <tool_call>[{OBJECT}]</tool_call>").calls == LISTED
    for instructions, call in [("", OBJECT), (f"Call so: {LLAMA}", LLAMA)]:
        text = call.replace("NAME", "weather_clock").replace("ARGS", "{}")
        assert read(instructing(instructions), AUTO, text) == Text(tool_calls=CALLS[1:])
        assert allows(instructing(instructions), REQUIRED, text)


@pytest.mark.parametrize(
    "shown", [f"[TOOL_CALLS] [{each(OBJECT)}]", each(LLAMA), each("<function=NAME>ARGS</function>")]
)
def test_a_real_model_calls_in_the_form_of_its_template(text_gguf, shown):
    source = (
        "{{ .Tools }}{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}"
        f"{{{{ if .ToolCalls }}}}{shown}{{{{ end }}}}"
        "<|im_end|>\n{{ end }}<|im_start|>assistant\n"
    )
    asked = {"tools": [tool("weather", city={"enum": ["Bonn", "Oslo"]})], "tool_choice": "required"}
    with Model(ModelSpec("templated", (text_gguf,), Preset(source)), num_ctx=256) as model:
        question = [{"role": "user", "content": "What is the weather in Oslo?"}]
        reply = model.chat(question, **asked, parallel_tool_calls=False, temperature=0, num_predict=100)
    (call,) = reply.tool_calls
    assert (reply.text, reply.done_reason, call.name) == ("", "stop", "weather")
    assert call.arguments in ({"city": "Bonn"}, {"city": "Oslo"})
