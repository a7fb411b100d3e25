import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ollama_native.errors import InvalidRequestError, NotFoundError
from ollama_native.request import Message
from ollama_native.store.modelfile import Modelfile, render

TEXT = '''# A waiter
FROM ./model.gguf
SYSTEM """Café "Bleu"
# not a comment
\tis open.
"""
PARAMETER stop "<|end|> "
PARAMETER stop User:
PARAMETER temperature 0.5
PARAMETER num_ctx 512
PARAMETER use_mmap false
PARAMETER logit_bias {"7": -2}
TEMPLATE "{{ .Prompt }}"
MESSAGE user Is it open? # yes
MESSAGE assistant """It is."""
LICENSE One
LICENSE Two
FROM ./mmproj.gguf
ADAPTER ./lora
DRAFT ./small.gguf
RENDERER qwen3-coder
PARSER anything
REQUIRES v0.14.0
'''


def expected(directory):
    return Modelfile(
        source="./model.gguf",
        directory=directory,
        template="{{ .Prompt }}",
        system='Café "Bleu"\n# not a comment\n\tis open.\n',
        parameters={
            "stop": ("<|end|> ", "User:"),
            "temperature": 0.5,
            "num_ctx": 512,
            "use_mmap": False,
            "logit_bias": {7: -2},
        },
        messages=[Message("user", "Is it open? # yes"), Message("assistant", "It is.")],
        licenses=["One", "Two"],
        more_sources=["./mmproj.gguf"],
        adapters=["./lora"],
        draft="./small.gguf",
        renderer="qwen3-coder",
        parser="anything",
        requires="0.14.0",
    )


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")]
)
def test_it_does_not_matter_how_the_editor_saved_it(tmp_path, mark, encoding, newline):
    (tmp_path / "Modelfile").write_bytes((mark + TEXT.replace("\n", newline)).encode(encoding))
    assert Modelfile.read(tmp_path / "Modelfile") == expected(tmp_path)


def test_a_line_added_with_another_ending_leaves_no_carriage_returns(tmp_path):
    assert Modelfile.parse(TEXT.replace("\n", "\r\n") + "# added later\n", tmp_path) == expected(tmp_path)


def test_loose_writing_is_accepted():
    modelfile = Modelfile.parse("\n  system\tBe brief  \r\nParameter\xa0top_k\t 5\r\n\t# note\nfRoM\xa0base")
    assert (modelfile.source, modelfile.system, modelfile.parameters) == ("base", "Be brief", {"top_k": 5})


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ('""""Be brief""""', '"Be brief"'),
        ('"say "hi" twice"  ', 'say "hi" twice'),
        ('it is 5" wide', 'it is 5" wide'),
        ('"one  \ntwo"', "one  \ntwo"),
        ('"""\nFROM other\n"""', "\nFROM other\n"),
        ('"a\\n\r\nb\u2028c\x0cd"', "a\\n\r\nb\u2028c\x0cd"),
        ('""', ""),
        ('""""""', ""),
    ],
)
def test_quotes_keep_everything_between_them(written, value):
    assert Modelfile.parse(f"SYSTEM ignored\nSYSTEM {written}\nFROM base\n").system == value


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("This model is great", "command must be one of \"from\", .*, not 'This'"),
        ('ADAPTER ""', "ADAPTER needs a value"),
        ("REQUIRES latest", "requires must be a valid semver"),
        ("SYSTEM <<EOF\nnever closed", "unexpected EOF"),
        ("SYSTEM", "SYSTEM needs a value"),
        ("PARAMETER stop", "PARAMETER stop needs a value"),
        ('SYSTEM """never closed\nmore', "unexpected EOF"),
        ("MESSAGE User hi", 'message role must be one of "system", "user", or "assistant"'),
        ("PARAMETER Temperature 1", "unknown parameter 'Temperature'"),
        ("PARAMETER top_k 1.5", r"invalid int value \[1.5\]"),
        ("PARAMETER num_ctx 4_096", r"invalid int value \[4_096\]"),
        ("PARAMETER temperature 0,7", r"invalid float value \[0,7\]"),
        ("PARAMETER use_mmap maybe", r"invalid bool value \[maybe\]"),
        ('PARAMETER logit_bias {"1": -1e999}', "invalid JSON value"),
        pytest.param("PARAMETER logit_bias " + "[" * 100_000, "invalid JSON value", id="deep"),
        ("PARAMETER top_p 7", 'option "top_p" must be between 0 and 1'),
        ("PARAMETER temperature nan", 'option "temperature" must be'),
    ],
)
def test_an_error_names_its_line(line, message):
    with pytest.raises(InvalidRequestError, match=rf"^\(line 4\): {message}"):
        Modelfile.parse(f'FROM base\nSYSTEM """a\nb"""\n{line}\n')


def test_every_command_is_written_so_that_it_reads_back(tmp_path):
    assert Modelfile.parse(render(expected(tmp_path), "waiter:latest"), tmp_path) == expected(tmp_path)


@given(st.lists(st.sampled_from(['"', '"""', "\n", "\r", " ", "\t", "\xa0", "#", "é", "<<", "EOF", "1"])).map("".join))
@example('"Be brief"')
@example('def f():\n    """Docstring."""\nEOF\n')
def test_any_text_reads_back_exactly(text):
    modelfile = Modelfile("base", system=text, messages=[Message("user", text)], licenses=[text])
    assert Modelfile.parse(render(modelfile)) == modelfile


def test_a_carriage_return_in_the_first_value_is_not_taken_for_the_editors():
    modelfile = Modelfile("a\r\nb", system="c\r\nd")
    assert Modelfile.parse(render(modelfile)) == modelfile


def test_text_is_written_in_ollamas_syntax_wherever_that_can_hold_it():
    texts = ["plain", "two\nlines", " padded", '"Be brief"', 'a "b"\nc']
    assert render(Modelfile("base", licenses=texts)).split("LICENSE ")[1:] == [
        "plain\n",
        '"two\nlines"\n',
        '" padded"\n',
        '""""Be brief""""\n',
        '"""a "b"\nc"""\n',
    ]


def test_parameters_that_ollama_stored_read_back():
    stored = {
        "num_ctx": 1e6,
        "top_k": 4.5,
        "temperature": 1,
        "min_p": 1e-7,
        "seed": None,
        "stop": ["\n"],
        "new": "a\nb",
    }
    parsed = Modelfile.parse(render(Modelfile("base", parameters=stored)))
    assert parsed.parameters == {"num_ctx": 1000000, "top_k": 4, "temperature": 1, "min_p": 1e-7, "stop": ("\n",)}


def test_stops_are_refused_at_the_line_that_passes_their_limit():
    with pytest.raises(InvalidRequestError, match=r"line 258.*OLLAMA_NATIVE_MAX_STOPS"):
        Modelfile.parse("FROM base\n" + "PARAMETER stop a\n" * 1000)


def test_from_is_required():
    with pytest.raises(InvalidRequestError, match="no FROM line"):
        Modelfile.parse("SYSTEM hello")


def test_obsolete_parameters_are_dropped_with_a_warning():
    modelfile = Modelfile.parse("FROM base\nPARAMETER low_vram true")
    assert (modelfile.parameters, modelfile.warnings) == ({}, ["parameter low_vram is obsolete and was dropped"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.encode("cp1252"), r"\(line 3\): the Modelfile is not UTF-8"),
        (TEXT.encode("utf-16-le"), r"\(line 1\): the Modelfile is not UTF-8"),
        (b"FROM base\nSYSTEM a\0b", r"\(line 2\): the Modelfile holds a NUL"),
        (b"GGUF\x03\0\0\0", "is not a Modelfile"),
    ],
    ids=["cp1252", "utf-16 without a mark", "nul", "gguf"],
)
def test_other_encodings_are_refused_and_not_guessed(tmp_path, content, message):
    (tmp_path / "Modelfile").write_bytes(content)
    with pytest.raises(InvalidRequestError, match=message):
        Modelfile.read(tmp_path / "Modelfile")


def test_a_missing_modelfile_is_named(tmp_path):
    with pytest.raises(NotFoundError, match=r"file not found: .*Modelfile"):
        Modelfile.read(tmp_path / "Modelfile")


def test_a_message_that_only_the_api_can_give_is_written_as_a_comment():
    messages = [Message("user", "Hi"), Message("tool", "a\nb"), Message("user x\nSYSTEM y", "z")]
    text = render(Modelfile("base", messages=messages))
    assert "# MESSAGE tool " in text
    assert Modelfile.parse(text) == Modelfile("base", messages=messages[:1])
