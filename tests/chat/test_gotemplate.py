import re
from datetime import date, timedelta

import pytest

from ollama_native.chat.gotemplate import Template
from ollama_native.errors import InvalidRequestError
from tests.chat.language_cases import DATA, RENDERED, UNPARSABLE, UNRENDERABLE
from tests.chat.peers.generate import Generator


def refused(cause, line=1):
    return pytest.raises(InvalidRequestError, match=f"^template error: line {line}: .*{re.escape(cause)}")


@pytest.mark.parametrize(("source", "text"), RENDERED)
def test_renders_what_go_renders(source, text):
    assert Template(source).render(DATA) == text


@pytest.mark.parametrize(("source", "cause"), UNPARSABLE)
def test_a_fault_in_the_source_is_reported_with_its_line_before_any_rendering(source, cause):
    with refused(cause, line=3):
        Template("one\ntwo\n" + source)


@pytest.mark.parametrize(("source", "cause"), UNRENDERABLE)
def test_a_fault_in_rendering_is_reported_with_its_line(source, cause):
    template = Template("one\n{{ if .Yes }}\n" + source + "\n{{ end }}")
    with refused(cause, line=3):
        template.render(DATA)


def test_lines_are_counted_through_trimmed_space_comments_and_long_actions():
    source = "a\n\n{{- /* b\n */ -}}\n\n{{-\nprint `c\nd`\n-}}\n{{ nope }}"
    with refused('function "nope"', line=source.count("\n") + 1):
        Template(source)


def test_an_unfinished_block_is_reported_where_it_starts():
    with refused("{{range}} has no {{end}}", line=2):
        Template("\n{{ range .List }}\n{{ if . }}\n{{ end }}\n")


def test_random_templates_give_valid_text_or_a_template_error():
    generator, texts, errors = Generator(1), [], []
    for _ in range(1500):
        try:
            texts.append(Template(generator.template()).render(DATA).encode())
        except InvalidRequestError as error:
            errors.append(str(error))
    assert len(texts) > 500
    assert all(re.match(r"template error: line \d+: \S", error) for error in errors)


def test_dates_are_local_and_ignore_a_layout():
    before = date.today()
    text = Template('{{ currentDate }} {{ yesterdayDate "Jan 2" }}').render({})
    if before == date.today():
        assert text == f"{before} {before - timedelta(days=1)}"
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d{4}-\d\d-\d\d", text)


def test_fields_are_found_in_every_part_of_a_template_but_not_in_its_text():
    template = Template(
        '.Text {{ "Quoted" }}{{ define "t" }}{{ if 1 }}{{ else }}{{ len ($.a.Tools) }}{{ end }}{{ end }}'
    )
    assert template.mentions("Tools")
    assert template.mentions("A")
    assert not template.mentions("Text")
    assert not template.mentions("Quoted")


def test_half_a_surrogate_pair_in_the_data_becomes_a_replacement_character():
    assert Template("{{ . }} {{ len . }} {{ json . }}").render("a\ud83e") == 'a\ufffd 4 "a\\ufffd"'


@pytest.mark.parametrize("source", ["{{ .Name.upper }}", "{{ .List.__class__ }}", "{{ .Half.real }}"])
def test_python_attributes_are_not_fields(source):
    with refused("can't evaluate field"):
        Template(source).render(DATA)


def test_python_attributes_of_a_map_read_as_missing_keys():
    assert Template("{{ .items }} {{ .__class__ }}").render(DATA) == "<no value> <no value>"


@pytest.mark.parametrize("source", ["{{ . }}", "{{ .__doc__ }}", "{{ json . }}", "{{ call . }}", '{{ printf "%v" . }}'])
def test_python_objects_can_be_neither_read_nor_called(source):
    with refused("cannot be used in a template"):
        Template(source).render(print)


def test_endless_recursion_is_stopped():
    with refused("more than 100 deep"):
        Template('{{ define "t" }}{{ template "t" }}{{ end }}{{ template "t" }}').render({})


def test_recursion_through_deep_blocks_is_stopped():
    body = "{{ if 1 }}" * 50 + '{{ template "t" }}' + "{{ end }}" * 50
    with refused("nested too deeply"):
        Template('{{ define "t" }}' + body + '{{ end }}{{ template "t" }}').render({})


@pytest.mark.parametrize("source", ["{{ " + "(" * 5000 + "}}", "{{ if 1 }}" * 5000], ids=["parentheses", "blocks"])
def test_endless_nesting_is_refused(source):
    with refused("nested more than 100 deep"):
        Template(source)


@pytest.mark.parametrize(
    "source",
    [
        "{{ range 9223372036854775807 }}{{ end }}",
        '{{ define "t" }}{{ range len . }}{{ template "t" slice $ 1 }}{{ end }}{{ end }}{{ template "t" .Text }}',
        '{{ range 100 }}{{ $kept := printf "%1000000d" 1 }}{{ end }}',
        '{{ range 1000 }}{{ $x := printf "' + "a%%" * 40 + '" }}{{ end }}',
    ],
)
def test_endless_work_is_stopped(source, monkeypatch):
    monkeypatch.setenv("OLLAMA_NATIVE_MAX_TEMPLATE_STEPS", "20000")
    with refused("still running after 20,000 steps"):
        Template(source).render(DATA)


@pytest.mark.parametrize(
    "source",
    [
        "{{ range 100000 }}" + "x" * 10_000 + "{{ end }}",
        '{{ $x := "x" }}{{ range 64 }}{{ $x = print $x $x }}{{ end }}',
        '{{ $x := printf "%1000000v" .Map }}',
    ],
    ids=["output", "doubling", "padding"],
)
def test_endless_text_is_stopped(source, monkeypatch):
    monkeypatch.setenv("OLLAMA_NATIVE_MAX_TEMPLATE_OUTPUT", "2Mi")
    with refused("the text grew past 2,097,152 characters"):
        Template(source).render(DATA)
