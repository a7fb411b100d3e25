from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ollama_native.chat.prompt import Prompt, PromptBuilder
from ollama_native.errors import InvalidRequestError
from ollama_native.request import Preset, Request
from tests.chat.fakes import CharacterTokenizer, jinja
from tests.chat.prompt_cases import AGENT, CLOCK, INFILL, LEGACY, PROMPTS, THINKING, TURNS, chat, conversation, generate

WORDS = "{{ range .Messages }}{{ .Content }} {{ end }}"


def build(request, max_tokens=4096, jinja=None):
    return PromptBuilder(CharacterTokenizer(), jinja).build(request, max_tokens)


def tokens(text):
    return tuple(map(ord, text))


@pytest.mark.parametrize("name", PROMPTS)
def test_renders_what_ollama_renders(name):
    request, text = PROMPTS[name]
    assert build(replace(request, render_only=True)) == Prompt(list(tokens(text)), text, 0)


def test_the_request_beats_the_preset_which_beats_jinja():
    assert build(generate(TURNS, template=LEGACY), jinja=jinja).text == "<u>U<a>"
    assert build(generate(TURNS), jinja=jinja).text == "<user>U"
    assert build(generate(""), jinja=jinja).text == "[user]U[go]"
    assert build(generate("")).text == "U"


def test_jinja_gets_the_preset():
    assert build(chat("", "U", "S0", "U0 A0"), jinja=jinja).text == "[system]S0[user]U0[assistant]A0[user]U[go]"


@pytest.mark.parametrize("template", ["", "{{ .Prompt }}\n"])
def test_a_renderer_gives_way_to_jinja_or_is_named(template):
    request = Request("U", preset=Preset(template, renderer="qwen3-coder"))
    assert build(request, jinja=jinja).text == "[user]U[go]"
    assert build(replace(request, raw=True)).text == "U"
    assert build(replace(request, template=TURNS)).text == "<user>U"
    with pytest.raises(InvalidRequestError, match='needs the renderer "qwen3-coder"'):
        build(request)


def test_a_renderer_without_jinja_gives_way_to_a_real_template():
    assert build(Request("U", preset=Preset(TURNS, renderer="gemma4"))).text == "<user>U"


def test_a_suffix_goes_to_the_go_template_even_where_jinja_is_chosen(monkeypatch):
    monkeypatch.setenv("OLLAMA_GO_TEMPLATE", "0")
    assert build(generate(INFILL), jinja=jinja).text == "[user]U[go]"
    assert build(generate(INFILL, suffix="z"), jinja=jinja).text.startswith("<pre>U<suf>z")


def test_literal_pieces_reach_the_tokenizer_as_such():
    tokenizer = CharacterTokenizer()
    PromptBuilder(tokenizer, jinja).build(generate("", context=tokens("<s>")), 100)
    assert tokenizer.encoded == [[("<s>", False), ("[user]", False), ("U", True), ("[go]", False)]]


def test_a_raw_prompt_is_untouched_and_may_hold_special_tokens():
    tokenizer = CharacterTokenizer()
    PromptBuilder(tokenizer, jinja).build(replace(generate("{{ broken", "S0", raw=True), prompt="<s> a "), 2)
    assert tokenizer.encoded == [[("<s> a ", False)]]


def test_a_context_comes_first_and_replaces_the_presets_messages():
    assert build(generate(TURNS, "S0", "U0 A0", context=tokens("before"))).text == "before<system>S0<user>U"
    assert build(generate(INFILL, suffix="z", context=tokens("before"))).text.startswith("before<pre>U<suf>z")


@pytest.mark.parametrize("field", [{"template": TURNS}, {"system": "S"}, {"context": (1,)}])
def test_raw_refuses_what_needs_a_template(field):
    with pytest.raises(InvalidRequestError, match=r"^raw mode does not support template, system, or context$"):
        build(Request(prompt="U", raw=True, **field))


@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        (generate(TURNS, suffix="z"), "does not support insert"),
        (generate("", suffix="z"), "does not support insert"),
        (generate(INFILL, suffix="z", template=LEGACY), "does not support insert"),
        (generate(INFILL, suffix="z", raw=True), "raw mode does not support suffix"),
        (chat(INFILL, "U", suffix="z"), "not with messages"),
        (chat(TURNS, "U", tools=(CLOCK,), render_only=True), "this model does not support tools"),
        (chat(TURNS, "U", think=True, render_only=True), "this model does not support thinking"),
        (chat("", "U", tools=(CLOCK,), render_only=True), 'this version .* "tools"'),
        (chat(AGENT, "U", tools=(CLOCK,)), 'this version .* does not support tools; leave out "tools"'),
        (chat(THINKING, "U", think="high"), 'this version .* does not support thinking; leave out "think"'),
        (generate("", raw=True, think=True), 'this version .* "think"'),
        (generate(TURNS, images=(b"png",), render_only=True), 'this version .* "images"'),
        (generate("", template="\n{{ .Prompt"), "template error: line 2: unclosed action"),
        (generate("", context=(-1,)), "no token has the id -1"),
    ],
)
def test_what_cannot_be_honoured_is_refused(asked, reason):
    with pytest.raises(InvalidRequestError, match=reason):
        build(asked, jinja=jinja)


@pytest.mark.parametrize(
    ("script", "max_tokens", "kept"),
    [
        ("S1 U1 A1 U2 A2 U3", 18, "S1 U1 A1 U2 A2 U3"),
        ("S1 U1 A1 U2 A2 U3", 17, "S1 U2 A2 U3"),
        ("S1 U1 A1 U2 A2 U3", 12, "S1 U2 A2 U3"),
        ("S1 U1 A1 U2 A2 U3", 11, "S1 U3"),
        ("S1 U1 A1 U2 A2 U3", 1, "S1 U3"),
        ("U1 A1 S1 U2 A2 U3", 6, "S1 U3"),
        ("U1 A1 T1 A2 U2 A3 T2", 1, "U2 A3 T2"),
        ("U1 A1 U2 A2", 3, "U2 A2"),
        ("U1 A1 U2 S1", 3, "U2 S1"),
        ("A1 U1", 3, "U1"),
        ("S1 U1 A1 T1", 1, "S1 U1 A1 T1"),
        ("S1", 1, "S1"),
    ],
)
def test_the_oldest_whole_turns_go_first(script, max_tokens, kept):
    prompt = build(chat(WORDS, script), max_tokens)
    assert prompt.text == kept + " "
    assert prompt.dropped_tokens == len(script) - len(kept)


@pytest.mark.parametrize("template", [TURNS, LEGACY, ""], ids=["messages", "legacy", "jinja"])
def test_a_long_history_keeps_its_system_message_and_newest_turns(template):
    request = chat(template, " ".join(f"U{turn:02} A{turn:02}" for turn in range(1, 11)) + " U11", "Be brief")
    whole, prompt = build(request, jinja=jinja), build(request, 128, jinja)
    assert "Be brief" in prompt.text
    assert "U11" in prompt.text
    assert "A01" not in prompt.text
    assert len(prompt.tokens) <= 128
    assert prompt.dropped_tokens == len(whole.tokens) - len(prompt.tokens)


@given(st.lists(st.sampled_from("SUUAAT"), min_size=1, max_size=14), st.integers(1, 60))
def test_the_cut_is_the_first_that_fits(roles, max_tokens):
    words = [f"{role}{index}" for index, role in enumerate(roles)]
    starts = [0, *(index for index, role in enumerate(roles) if role == "U")]
    scripts = [" ".join(w for index, w in enumerate(words) if index >= start or w[0] == "S") for start in starts]
    texts = [build(chat(WORDS, script)).text for script in scripts]
    expected = next((text for text in texts if len(text) <= max_tokens), texts[-1])
    assert build(chat(WORDS, " ".join(words)), max_tokens).text == expected


def test_the_cut_is_found_in_few_renders():
    tokenizer = CharacterTokenizer()
    prompt = PromptBuilder(tokenizer, None).build(chat(WORDS, "U A " * 1000 + "U"), 402)
    assert prompt.text == "U A " * 100 + "U "
    assert len(tokenizer.encoded) <= 11


def test_the_presets_messages_are_the_oldest_turns():
    assert build(generate(WORDS, "S0", "U0 A0"), 6).text == "S0 U "


def test_without_truncate_nothing_is_dropped():
    prompt = build(chat(WORDS, "U1 A1 U2", truncate=False), 3)
    assert (prompt.text, prompt.dropped_tokens) == ("U1 A1 U2 ", 0)


def test_threads_can_share_a_builder():
    builder = PromptBuilder(CharacterTokenizer(), None)
    requests = [chat([AGENT, LEGACY][n % 2], conversation(f"U{n} A{n} " * 40 + "U")) for n in range(32)]
    with ThreadPoolExecutor(8) as pool:
        prompts = list(pool.map(lambda request: builder.build(request, 200), requests))
    assert prompts == [build(request, 200) for request in requests]
