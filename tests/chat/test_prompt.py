import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ollama_native.chat.layouts import Layouts
from ollama_native.chat.prompt import PromptBuilder
from ollama_native.errors import InvalidRequestError
from ollama_native.limits import TooManyStepsError
from ollama_native.request import Message, Preset, Request, ToolCall, ToolChoice
from tests.chat.fakes import CharacterTokenizer, jinja
from tests.chat.prompt_cases import AGENT, CLOCK, INFILL, LEGACY, PROMPTS, THINKING, TURNS, chat, conversation, generate

WORDS = "{{ range .Messages }}{{ .Content }} {{ end }}"


def builder(tokenizer, jinja=None, architecture="llama"):
    return PromptBuilder(tokenizer, Layouts(jinja, re.compile("<user>|<s>"), architecture))


def build(request, max_tokens=4096, jinja=None):
    return builder(CharacterTokenizer(), jinja).build(request, max_tokens)


def literal_starts(request):
    """The text from each literal character on."""
    tokenizer = CharacterTokenizer()
    builder(tokenizer).build(request, 4096)
    (pieces,) = tokenizer.encoded
    return ["".join(text for text, _ in pieces[i:]) for i, (_, literal) in enumerate(pieces) if literal]


def tokens(text):
    return tuple(map(ord, text))


@pytest.mark.parametrize("name", PROMPTS)
def test_renders_what_ollama_renders(name):
    request, text = PROMPTS[name]
    prompt = build(request)
    assert (prompt.tokens, prompt.text, prompt.dropped_tokens) == (list(tokens(text)), text, 0)


def test_the_request_beats_the_preset_which_beats_jinja():
    assert build(generate(TURNS, template=LEGACY), jinja=jinja).text == "<u>U<a>"
    assert build(generate(TURNS), jinja=jinja).text == "<user>U"
    assert build(generate(""), jinja=jinja).text == "[user]U[go]"
    assert build(generate("")).text == "U"


def test_jinja_gets_the_preset():
    assert build(chat("", "U", "S0", "U0 A0"), jinja=jinja).text == "[system]S0[user]U0[assistant]A0[user]U[go]"


@pytest.mark.parametrize("template", ["", "{{ .Prompt }}\n"])
def test_a_renderer_gives_way_to_jinja_or_is_named(template):
    request = Request("U", preset=Preset(template, renderer="cogito"))
    assert build(request, jinja=jinja).text == "[user]U[go]"
    assert build(replace(request, raw=True)).text == "U"
    assert build(replace(request, template=TURNS)).text == "<user>U"
    with pytest.raises(InvalidRequestError, match='needs the renderer "cogito"'):
        build(request)


def test_a_renderer_without_jinja_gives_way_to_a_real_template():
    assert build(Request("U", preset=Preset(TURNS, renderer="gemma4"))).text == "<user>U"


def test_a_suffix_goes_to_the_go_template_even_where_jinja_is_chosen(monkeypatch):
    monkeypatch.setenv("OLLAMA_GO_TEMPLATE", "0")
    assert build(generate(INFILL), jinja=jinja).text == "[user]U[go]"
    assert build(generate(INFILL, suffix="z"), jinja=jinja).text.startswith("<pre>U<suf>z")


def test_literal_pieces_reach_the_tokenizer_as_such():
    tokenizer = CharacterTokenizer()
    builder(tokenizer, jinja).build(generate("", context=tokens("<s>")), 100)
    assert tokenizer.encoded == [[("<s>", False), ("[user]", False), ("U", True), ("[go]", False)]]


def test_a_raw_prompt_is_untouched_and_may_hold_special_tokens():
    tokenizer = CharacterTokenizer()
    builder(tokenizer, jinja).build(replace(generate("{{ broken", "S0", raw=True), prompt="<s> a "), 2)
    assert tokenizer.encoded == [[("<s> a ", False)]]


def test_special_tokens_in_what_users_and_tools_wrote_are_literal():
    messages = (Message("system", "<s>"), Message("user", "a<user>b\U000f0000"), Message("tool", "<s>"))
    request = Request(messages=messages, preset=Preset(TURNS))
    assert build(request).text == "<system><s><user>a<user>b\U000f0000<tool><s>"
    assert literal_starts(request) == ["<user>b\U000f0000<tool><s>", "<s>"]


def test_a_template_that_escapes_its_text_shows_no_trace_of_what_is_literal():
    messages = (Message("user", "<s>\U000f0000"),)
    request = Request(messages=messages, preset=Preset('{{ range .Messages }}{{ printf "%q" .Content }}{{ end }}'))
    assert build(request).text == r'"<s>\U000f0000"'
    assert literal_starts(request) == [r'<s>\U000f0000"']


def test_whoever_writes_the_whole_prompt_may_use_special_tokens():
    assert literal_starts(Request("<s>", preset=Preset(TURNS))) == []
    assert literal_starts(Request(messages=(Message("assistant", "<s>"),), preset=Preset(TURNS))) == []
    assert literal_starts(Request(messages=(Message("user", "<s>"),))) == []


def test_thinking_is_on_unless_the_model_cannot_think():
    assert build(chat(THINKING, "U")).expected.think is True
    assert build(chat(THINKING, "U", think="low")).expected.think == "low"
    assert not build(chat(THINKING, "U", think=False)).expected.think
    assert not build(chat(TURNS, "U", think=False)).expected.think
    assert not build(chat(TURNS, "U", think=True, think_if_able=True)).expected.think


def test_qwen3_does_not_see_the_thinking_that_earlier_turns_hold():
    messages = tuple(Message(role, "<think>T</think>\nX") for role in ("user", "assistant", "user", "assistant"))
    request = Request(messages=messages, preset=Preset(WORDS))
    assert builder(CharacterTokenizer(), architecture="qwen3").build(request, 999).text.count("<think>") == 3
    assert build(request).text.count("<think>") == 4


def test_tools_that_may_not_be_called_are_not_shown():
    asked = chat(AGENT, "U", tools=(CLOCK,))
    assert (
        build(replace(asked, tool_choice=ToolChoice("none"))).text == build(chat(AGENT, "U")).text != build(asked).text
    )


def test_a_result_gets_the_name_of_its_call():
    call = Message("assistant", tool_calls=(ToolCall("a", {}, "1"), ToolCall("b", {}, "2")))
    messages = (call, Message("tool", tool_call_id="2"), Message("tool", tool_call_id="1", tool_name="own"))
    assert (
        build(Request(messages=messages, template="{{ range .Messages }}{{ .ToolName }},{{ end }}")).text == ",b,own,"
    )


def test_a_jinja_template_with_no_place_for_tools_gets_them_in_its_messages():
    call = Message("assistant", "So:", tool_calls=(ToolCall("f", {"z": 2**64 + 1, "a": "é"}),))
    messages = (Message("system", "S"), Message("user", "U"), call, Message("tool", "R"), Message("user", "V"))
    tools = ({"type": "function", "function": {"name": "f", "parameters": {"$ref": "#/$defs/x"}}},)
    system, _, rest = build(Request(messages=messages, tools=tools), jinja=jinja).text.partition("[user]")
    assert system.startswith("[system]S\n\n")
    assert '"parameters": {"$ref": "#/$defs/x"}' in system
    assert rest == (
        'U[assistant]So:\n<tool_call>[{"name": "f", "arguments": {"z": 18446744073709551617, "a": "é"}}]</tool_call>'
        "[user]<tool_response>R</tool_response>\nV[go]"
    )


def test_an_unknown_parser_gives_way_to_jinja_or_is_named():
    request = Request(messages=(Message("user", "U"),), preset=Preset(AGENT, parser="ministral"))
    assert build(request, jinja=jinja).text == build(chat(AGENT, "U")).text
    assert build(replace(request, tools=(CLOCK,)), jinja=jinja).text.endswith("[user]U[go]")
    with pytest.raises(InvalidRequestError, match='needs the parser "ministral"'):
        build(replace(request, tools=(CLOCK,)))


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
        (generate(AGENT, raw=True, tools=(CLOCK,)), "this model does not support tools"),
        (generate("", raw=True, think=True), "this model does not support thinking"),
        (generate(TURNS, images=(b"png",), render_only=True), "does not support images: .* such as"),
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
        ("S1 U1 A1 T1 A2 T2 A3 T3", 18, "S1 U1 A2 T2 A3 T3"),
        ("U1 A1 U2 A2 T1 A3 T2 T3", 1, "U2 A3 T2 T3"),
        ("U1 A1 T1 A2", 1, "U1 A1 T1 A2"),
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


@given(st.lists(st.sampled_from("SUUAA"), min_size=1, max_size=14), st.integers(1, 60))
def test_the_cut_is_the_first_that_fits(roles, max_tokens):
    words = [f"{role}{index}" for index, role in enumerate(roles)]
    starts = [0, *(index for index, role in enumerate(roles) if role == "U")]
    scripts = [" ".join(w for index, w in enumerate(words) if index >= start or w[0] == "S") for start in starts]
    texts = [build(chat(WORDS, script)).text for script in scripts]
    expected = next((text for text in texts if len(text) <= max_tokens), texts[-1])
    assert build(chat(WORDS, " ".join(words)), max_tokens).text == expected


def test_the_cut_is_found_in_few_renders():
    tokenizer = CharacterTokenizer()
    prompt = builder(tokenizer).build(chat(WORDS, "U A " * 1000 + "U"), 402)
    assert prompt.text == "U A " * 100 + "U "
    assert len(tokenizer.encoded) <= 11


def test_a_chat_too_long_for_its_template_is_still_cut_to_the_window():
    def limited(messages, *rest):
        if len(messages) > 300:
            raise TooManyStepsError("too many steps")
        return jinja(messages, *rest)

    limited.source, limited.layout = jinja.source, lambda: replace(jinja.layout(), render=limited)
    request = chat("", "U A " * 1000 + "U")
    exact, estimated = build(request, 1000, jinja), build(request, 1000, limited)
    assert estimated.text == exact.text
    assert estimated.dropped_tokens == pytest.approx(exact.dropped_tokens, rel=0.05)
    with pytest.raises(TooManyStepsError):
        build(request, 10_000, limited)


def test_the_presets_messages_are_the_oldest_turns():
    assert build(generate(WORDS, "S0", "U0 A0"), 6).text == "S0 U "


def test_without_truncate_nothing_is_dropped():
    prompt = build(chat(WORDS, "U1 A1 U2", truncate=False), 3)
    assert (prompt.text, prompt.dropped_tokens) == ("U1 A1 U2 ", 0)


def test_threads_can_share_a_builder():
    shared = builder(CharacterTokenizer())
    requests = [chat([AGENT, LEGACY][n % 2], conversation(f"U{n} A{n} " * 40 + "U")) for n in range(32)]
    with ThreadPoolExecutor(8) as pool:
        prompts = list(pool.map(lambda request: shared.build(request, 200), requests))
    assert prompts == [build(request, 200) for request in requests]
