"""Vendors' Jinja templates, held to what Python's Jinja makes of the content that their processors give them."""

import re

import jinja2
import pytest

from ollama_native.chat.layouts import Layouts
from ollama_native.chat.prompt import PromptBuilder
from ollama_native.formats.gguf_file import read_header
from ollama_native.jinja import JinjaTemplate
from ollama_native.native import core
from ollama_native.request import Message, Request, ToolCall
from tests import upstream
from tests.chat.fakes import CharacterTokenizer
from tests.chat.replies import tool

PLACEHOLDERS = {
    "SmolVLM": "<image>",
    "Qwen3.5-4B": "<|vision_start|><|image_pad|><|vision_end|>",
    "google-gemma-4-31B-it": "<|image|>",
    "LFM2.5-VL": "<image>",
    "Mistral-Small-3.2-24B-Instruct-2506": "[IMG]",
}
SYSTEM = "Be brief."
IMAGE = None
CHATS = {
    "an image and a question": [[IMAGE, "What is it?"]],
    "a question and an image": [["What is it? ", IMAGE]],
    "only an image": [[IMAGE]],
    "two images": [[IMAGE, IMAGE, " Which?"]],
    "texts between": [["Is ", IMAGE, " like ", IMAGE, "?"]],
    "several turns": [[IMAGE, "What is it?"], ["A cat."], ["Sure?"], ["Yes."], [IMAGE, "And this?"]],
}


@pytest.fixture(scope="module")
def vocabulary(smolvlm):
    return core.Model(list(smolvlm.weights), dry_run=True)


@pytest.fixture(scope="module", params=PLACEHOLDERS)
def vendor(request, smolvlm, vocabulary):
    name = request.param
    own = name == "SmolVLM"
    source = read_header(smolvlm.weights[0]).metadata["tokenizer.chat_template"] if own else upstream.template(name)
    return Vendor(vocabulary, source, PLACEHOLDERS[name])


class Vendor:
    def __init__(self, vocabulary, source, placeholder=""):
        self.source, self.placeholder = source, placeholder
        layouts = Layouts(JinjaTemplate(vocabulary, source), re.compile(re.escape(placeholder or "<s>")), "llama")
        self._builder = PromptBuilder(CharacterTokenizer(), layouts)

    def text(self, *messages, **fields):
        return self._builder.build(Request(messages=messages, think=False, **fields), 10**6, lambda _: [-1]).text


def ours(role, parts):
    content = "".join("[img]" if part is IMAGE else part for part in parts)
    return Message(role, content, images=(b"",) * parts.count(IMAGE))


def theirs(role, parts):
    typed = [{"type": "image"} if part is IMAGE else {"type": "text", "text": part} for part in parts]
    return {"role": role, "content": typed}


def after_the_system(text):
    """Every template here is given SmolVLM's end token."""
    return text.split(SYSTEM)[1].replace("<end_of_utterance>", "")


@pytest.mark.parametrize("chat", CHATS)
def test_the_prompt_is_the_vendors(vendor, chat):
    turns = list(zip(["user", "assistant"] * 3, CHATS[chat], strict=False))
    source = re.sub(r"{%-? (end)?generation -?%}", "", vendor.source)
    template = jinja2.Environment(trim_blocks=True, lstrip_blocks=True).from_string(source)
    fixed = {"add_generation_prompt": True, "enable_thinking": False, "strftime_now": lambda _: "2026-01-02"}
    messages = [{"role": "system", "content": SYSTEM}, *(theirs(*turn) for turn in turns)]
    expected = template.render(messages=messages, bos_token="", eos_token="", **fixed)
    text = vendor.text(Message("system", SYSTEM), *(ours(*turn) for turn in turns))
    assert after_the_system(re.sub(r"\[img-\d\]", vendor.placeholder, text)) == after_the_system(expected)


def test_a_placeholder_that_a_user_writes_is_no_image(vendor):
    text = vendor.text(Message("user", f"{vendor.placeholder}[img]{vendor.placeholder}", images=(b"",)))
    assert f"{vendor.placeholder}[img-0]{vendor.placeholder}" in text
    assert text.count(vendor.placeholder) == 2


def test_a_tool_can_return_an_image(vendor):
    call = Message("assistant", tool_calls=(ToolCall("look", {}),))
    result = Message("tool", "Seen: [img]!", images=(b"",))
    text = vendor.text(Message("user", "Look.", images=(b"",)), call, result, tools=(tool("look"),))
    assert re.findall(r"\[img-0\]Look\.|Seen: \[img-1\]!|\[img", text) == ["[img-0]Look.", "Seen: [img-1]!"]
    assert vendor.placeholder not in text


def in_parts(image):
    return (
        "{% for m in messages %}{% for part in m.content %}"
        f"{{% if part.type == 'text' %}}{{{{ part.text }}}}{{% else %}}{image}{{% endif %}}"
        "{% endfor %}{% endfor %}"
    )


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (in_parts(" <image>\t"), "a [img-0]\tb"),
        (in_parts(""), "a[img-0]b"),
        (in_parts("Picture {{ loop.index }}: <image>"), "a[img-0]b"),
        (in_parts("{{ raise_exception('only text') }}"), "a[img-0]b"),
        ("{% for m in messages %}{{ m.content }}{% endfor %}", "a[img-0]b"),
        ("{% for m in messages %}{{ m.content | tojson }}{% endfor %}", '"a[img-0]b"'),
    ],
)
def test_a_template_with_no_plain_placeholder_gets_the_image_in_its_text(vocabulary, source, expected):
    assert Vendor(vocabulary, source).text(Message("user", "a[img]b", images=(b"",))) == expected
