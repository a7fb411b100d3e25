"""The Go template that is stored for an Ollama without Jinja."""

import jinja2
import pytest

from ollama_native.chat.goprompt import render_chat
from ollama_native.chat.gotemplate import Template
from ollama_native.formats.gguf_file import read_header
from ollama_native.request import Message
from ollama_native.store import manifest as media
from ollama_native.store import stand_in
from ollama_native.store.creating import create
from ollama_native.store.locating import locate
from ollama_native.store.modelfile import Modelfile
from tests.formats.checkpoints import edit_json, tiny_llama

TAGGED = "{% for m in messages %}<{{ m.role }}>{{ m.content }}</{{ m.role }}>\n{% endfor %}<assistant>"
DEFAULT_SYSTEM = "{% if messages[0].role != 'system' %}<system>Say \"{{ '{{' }}\\\".</system>{% endif %}" + TAGGED
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ refuse() }}{% endif %}" + TAGGED
NUMBERED = "{% for m in messages %}[Round {{ loop.index }}]{{ m.content }}{% endfor %}"
SYSTEM_LAST = "{% for m in messages | sort(attribute='role', reverse=true) %}{{ m.content }}\n{% endfor %}"
ESCAPING = "{% for m in messages %}{{ m.content | tojson }}{% endfor %}"


def renderer(source):
    def render(messages):
        try:
            return jinja2.Template(source).render(messages=messages)
        except jinja2.UndefinedError:
            return None

    return render


def conversation(*roles):
    return [Message(role, f"Text {index}") for index, role in enumerate(roles)]


def stored_templates(store, name):
    return [store.blob_path(layer).read_text() for layer in store.read(name)[1].of_type(media.TEMPLATE)]


@pytest.mark.parametrize("source", [TAGGED, DEFAULT_SYSTEM])
@pytest.mark.parametrize(
    "roles",
    [
        ["user"],
        ["assistant", "user"],
        ["system", "assistant", "user", "assistant", "system", "user", "assistant", "user"],
    ],
)
def test_it_renders_other_conversations_as_the_jinja_does(source, roles):
    jinja, messages = renderer(source), conversation(*roles)
    assert render_chat(Template(stand_in.derive(jinja)), messages) == jinja(messages)


def test_a_last_message_of_the_assistant_is_left_open():
    template = Template(stand_in.derive(renderer(TAGGED)))
    assert render_chat(template, conversation("user", "assistant")) == "<user>Text 0</user>\n<assistant>Text 1"


def test_a_system_message_that_the_jinja_refuses_joins_the_users():
    template = Template(stand_in.derive(renderer(NO_SYSTEM)))
    assert "<user>Text 0" in render_chat(template, conversation("system", "user"))


@pytest.mark.parametrize("source", [NUMBERED, SYSTEM_LAST, ESCAPING, "{{ refuse() }}", "no messages"])
def test_there_is_none_where_it_would_differ(source):
    assert stand_in.derive(renderer(source)) is None


def test_the_real_models_has_its_default_system_message(text_gguf):
    header = read_header(text_gguf)
    jinja = jinja2.Template(header.metadata["tokenizer.chat_template"])
    template = Template(stand_in.for_model(header))
    for messages in conversation("user"), conversation("system", "user", "assistant", "user"):
        assert render_chat(template, messages) == jinja.render(messages=messages, add_generation_prompt=True)


def test_it_is_stored_only_where_ollama_has_nothing_else_and_we_pass_it_over(store, tmp_path):
    def make(name, text):
        return create(name, Modelfile.parse(text, tmp_path), store)

    edit_json(tiny_llama(tmp_path / "tiny") / "tokenizer_config.json", chat_template=TAGGED)
    assert make("plain", "FROM ./tiny").preset.template == ""
    (text,) = stored_templates(store, "plain")
    assert render_chat(Template(text), conversation("user")) == "<user>Text 0</user>\n<assistant>"
    make("own", "FROM plain\nTEMPLATE {{ .Prompt }}!")
    make("again", 'FROM own\nTEMPLATE ""')
    make("rendered", "FROM plain\nRENDERER qwen3-coder")
    names = ["own", "again", "rendered", locate(tmp_path / "tiny", store).name]
    assert [stored_templates(store, name) for name in names] == [["{{ .Prompt }}!"], [text], [], [text]]
    for copied, used in (text, ""), (text + "!", text + "!"):
        assert create("copy", Modelfile("plain", template=copied), store).preset.template == used


def test_a_broken_jinja_does_not_stop_a_create(store, tmp_path):
    edit_json(tiny_llama(tmp_path / "tiny") / "tokenizer_config.json", chat_template="{% if %}")
    create("m", Modelfile("./tiny", tmp_path), store)
    assert stored_templates(store, "m") == []
