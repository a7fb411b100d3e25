"""Where images go. Here an image's file is its name, and its tokens spell that between braces."""

import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ollama_native.chat.layouts import Layouts
from ollama_native.chat.named import RENDERERS
from ollama_native.chat.placing import cut_out
from ollama_native.chat.prompt import PromptBuilder
from ollama_native.errors import InvalidRequestError
from ollama_native.request import Message, Preset, Request, ToolCall
from tests.chat.fakes import CharacterTokenizer, jinja
from tests.chat.replies import tool

TURNS = "{{ range .Messages }}<{{ .Role }}>{{ .Content }}{{ end }}"
CALL = Message("assistant", tool_calls=(ToolCall("look", {}, "a"),))


def see(data):
    if data == b"bad":
        raise InvalidRequestError("it is damaged")
    return [-ord(character) for character in f"{{{data.decode()}}}"]


def said(content, *images, role="user", **fields):
    return Message(role, content, images=tuple(image.encode() for image in images), **fields)


def build(request, max_tokens=4096, *, see=see, tokenizer=None, architecture="llama"):
    layouts = Layouts(jinja, re.compile("<user>"), architecture)
    return PromptBuilder(tokenizer or CharacterTokenizer(), layouts).build(request, max_tokens, see)


def chat(*messages, template=TURNS, **fields):
    return Request(messages=messages, preset=Preset(template), **fields)


def read(request, *arguments, **keywords):
    return "".join(chr(abs(token)) for token in build(request, *arguments, **keywords).tokens)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Hi", "{A}{B}Hi"),
        ("", "{A}{B}"),
        ("x[img]y[img]z", "x{A}y{B}z"),
        ("x[img]y", "{B}x{A}y"),
        ("[img][img][img]", "{A}{B}[img]"),
        ("[img-1] and [img-0]", "{B} and {A}"),
        ("x[img]y[img-0]", "x{B}y{A}"),
        ("x[img-1][img-1]", "{A}x{B}[img-1]"),
        ("[img-2] [img-01] [IMG] [img-] [img-٠]", "{A}{B}[img-2] [img-01] [IMG] [img-] [img-٠]"),
        (f"[img-{'9' * 5000}]", f"{{A}}{{B}}[img-{'9' * 5000}]"),
    ],
    ids=lambda text: text[:20],
)
def test_an_image_takes_its_tag_or_comes_first(content, expected):
    assert read(chat(said(content, "A", "B"))) == f"<user>{expected}"
    assert read(Request(content, images=(b"A", b"B"), template="{{ .Prompt }}")) == expected


def test_the_text_numbers_the_images_over_the_whole_conversation():
    request = chat(said("1", "B"), said("2", role="assistant"), said("[img-3]3[img]", "C", "D"))
    request = replace(request, preset=Preset(TURNS, messages=(said("0", "A"), said("ok", role="assistant"))))
    prompt = build(request)
    assert prompt.text == "<user>[img-0]0<assistant>ok<user>[img-1]1<assistant>2<user>[img-3]3[img-2]"
    assert prompt.image_count == 4
    assert read(request) == "<user>{A}0<assistant>ok<user>{B}1<assistant>2<user>{D}3{C}"


@pytest.mark.parametrize("see", [see, None])
def test_tags_without_images_are_text(see):
    for request in chat(said("[img] [img-0]")), Request("<user>[img] [img-0]", raw=True):
        assert (read(request, see=see), build(request, see=see).image_count) == ("<user>[img] [img-0]", 0)


def test_tags_elsewhere_neither_repeat_nor_take_an_image():
    tags = f"[img][img-0][img-1][img-{'0' * 20}-0]"
    request = chat(said("1", "A"), CALL, said(tags, role="tool"), said(tags, role="assistant"), said("[img-0]", "B"))
    request = replace(request, system=tags, context=tuple(map(ord, tags)))
    assert (
        read(request) == f"{tags}<system>{tags}<user>{{A}}1<assistant><tool>{tags}<assistant>{tags}<user>{{B}}[img-0]"
    )


def test_where_a_dialect_gives_the_places_tags_are_text():
    assert read(chat(said("[img][img-0]x", "A", "B", image_offsets=(5, 13)))) == "<user>[img]{A}[img-0]x{B}"


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [("[img-1]x[img-0]", "{B}x{A}"), ("[img]x[img]", "{A}x{B}"), ("[img-0][img][img-0]", "{A}{B}{A}")],
)
def test_a_raw_prompt_places_its_own(prompt, expected):
    request = Request(prompt, images=(b"A", b"B"), raw=True)
    assert (read(request), build(request).image_count) == (expected, 2)


def test_a_gap_to_fill_can_follow_an_image():
    assert read(Request("a", suffix="[img]", images=(b"A",), template="{{ .Prompt }}_{{ .Suffix }}")) == "{A}a_[img]"


@pytest.mark.parametrize(
    ("request_", "fault"),
    [
        (Request("[img-0]", images=(b"A", b"B"), raw=True), r"write \[img-1\] where"),
        (Request("[img-0][img-1]", images=(b"A",), raw=True), r"has \[img-1\], but the last image is \[img-0\]"),
        (Request("x", images=(b"A",), template="nothing"), 'leaves out the image, of the role "user"'),
        (Request("x", images=(b"A",), template="{{ slice .Prompt 0 9 }}"), "leaves out the image"),
        (
            chat(said("x", "A"), CALL, said("y", "B", role="tool"), template="{{ .Prompt }} {{ .Response }}"),
            'leaves out image 2 of 2, of the role "tool"',
        ),
        (chat(said("x"), images=(b"A",)), "a field of the message"),
        (chat(said("x", "A", "bad", "C")), "^cannot use image 2 of 3: it is damaged$"),
    ],
)
def test_an_image_is_never_lost_in_silence(request_, fault):
    with pytest.raises(InvalidRequestError, match=fault):
        build(request_)


@pytest.mark.parametrize(
    "request_",
    [
        chat(said("x", "A"), said("y", role="assistant"), said("z")),
        Request("[img-0]", images=(b"A",), raw=True),
        Request("x", preset=Preset(TURNS, messages=(said("x", "A"),))),
    ],
)
def test_a_text_model_names_one_that_sees(request_):
    with pytest.raises(InvalidRequestError, match=r"does not support images: .*hf\.co/HuggingFaceTB/SmolVLM"):
        build(request_, 1, see=None)


LAYOUTS = {
    "Go": Preset(TURNS + "{{ .Tools }}"),
    "Go, as JSON": Preset("{{ range .Messages }}{{ json .Content }}{{ end }}{{ .Tools }}"),
    "Jinja with the fallback for tools": Preset(),
    **{name: Preset(renderer=name) for name in RENDERERS},
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_shows_each_image_once_and_in_its_place(name):
    messages = (said("one", "A", "B"), CALL, said("t[img]wo", "C", role="tool"), said("three[img]", "D"))
    text = read(Request(messages=messages, tools=(tool("look"),), preset=LAYOUTS[name]))
    assert re.findall(r"{A}{B}one|t{C}wo|three{D}|{[A-D]}|img", text) == ["{A}{B}one", "t{C}wo", "three{D}"]


def test_a_users_special_tokens_stay_text_beside_an_image():
    tokenizer = CharacterTokenizer()
    build(chat(said("<user>[img]<user>", "A")), tokenizer=tokenizer)
    runs = ["".join(text.replace("<", "!") if literal else text for text, literal in run) for run in tokenizer.encoded]
    assert runs == ["<user>!user>", "!user>"]


def test_gemma_gets_blank_lines_that_can_merge_with_the_text():
    tokenizer = CharacterTokenizer()
    build(Request("a\n[img][img]b", images=(b"A", b"B"), raw=True), tokenizer=tokenizer, architecture="gemma3")
    assert ["".join(text for text, _ in run) for run in tokenizer.encoded] == ["a\n\n\n", "\n\n\n\n", "\n\nb"]


def test_turns_are_dropped_by_the_real_size_of_their_images():
    seen = []
    request = chat(
        said("1", "A" * 50), said("2", role="assistant"), said("3", "B"), said("4", role="assistant"), said("5")
    )
    whole = len(build(request).tokens)
    assert build(request, whole).image_count == 2
    prompt = build(request, whole - 1, see=lambda data: seen.append(data) or see(data))
    assert (prompt.text, prompt.image_count) == ("<user>[img-1]3<assistant>4<user>5", 1)
    assert prompt.dropped_tokens == whole - len(prompt.tokens)
    assert seen == [b"A" * 50, b"B"]


def test_an_open_turn_of_the_assistant_is_known_with_an_image_in_it():
    expected = build(chat(said("x"), said("see [img]", "A", role="assistant"))).expected
    assert expected.prefill.content == "see [img-0]"
    assert expected.prompt.endswith(expected.prefill.content)


TEXTS = st.lists(st.sampled_from(["x", " ", "<user>", "[img]", "[img-0]", "[img-1]", "[img-2]", "[img-"])).map("".join)


@given(st.lists(st.tuples(TEXTS, st.integers(0, 2)), min_size=2, max_size=4))
def test_a_new_turn_changes_no_earlier_token(turns):
    roles = ["user", "tool"] * 2
    messages = [said(text, *(f"{i}{j}" for j in range(n)), role=roles[i]) for i, (text, n) in enumerate(turns)]
    text = read(chat(*messages))
    assert text.startswith(read(chat(*messages[:-1])))
    assert sorted(re.findall(r"{(\d+)}", text)) == [image.decode() for m in messages for image in m.images]


@given(st.lists(st.tuples(st.text("ab|", max_size=5), st.booleans())))
def test_cutting_keeps_what_is_literal_wherever_pieces_end(pieces):
    def spelled(run):
        return "".join(text.upper() if literal else text for text, literal in run)

    spans = [bars.span() for bars in re.finditer(r"\|{1,3}", spelled(pieces))]
    assert list(map(spelled, cut_out(pieces, spans))) == re.split(r"\|{1,3}", spelled(pieces))
