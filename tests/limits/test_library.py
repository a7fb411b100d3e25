"""Each limit at its edge, through `Model`."""

import pytest

from ollama_native import InvalidRequestError, Model, limits
from ollama_native.chat.gotemplate.template import Template
from tests.chat.replies import tool
from tests.formats.checkpoints import convert, tiny_llama
from tests.models import RERANK_MODEL, pulled

HI = {"role": "user", "content": "Hi"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with Model(convert(tiny_llama(tmp_path_factory.mktemp("tiny"))), num_predict=1) as model:
        yield model


@pytest.fixture(scope="module")
def embedder(embedding_gguf):
    with Model(embedding_gguf) as model:
        yield model


@pytest.fixture(scope="module")
def reranker():
    with Model(pulled(RERANK_MODEL)) as model:
        yield model


def nested(levels):
    return {"type": "array", "items": nested(levels - 1)} if levels else {"type": "null"}


def test_text_is_counted_in_bytes(model, check_edge):
    check_edge(limits.PROMPT, 100, lambda size: model.tokenize("é" * 40 + "a" * (size - 80 - len("tokenize"))))


@pytest.mark.parametrize("prompt", ["a" * 2000, ["a", "a" * 2000]], ids=["one", "several"])
def test_a_prompt_is_limited(model, check_cost, prompt):
    check_cost(limits.PROMPT, 1999, 2100, lambda: model.generate(prompt, raw=True))


def test_so_is_what_a_template_makes_of_it(model, check_edge):
    check_edge(limits.PROMPT, 500, lambda size: model.generate("a", template=f'{{{{ printf "%{size}s" .Prompt }}}}'))


def test_messages(model, check_edge):
    check_edge(limits.MESSAGES, 3, lambda count: model.chat([HI] * count))


def test_tools(text_gguf, check_edge):
    with Model(text_gguf, num_predict=1) as model:
        check_edge(limits.TOOLS, 2, lambda count: model.chat([HI], tools=[tool(f"f{n}") for n in range(count)]))


def test_stop_strings(model, check_edge):
    check_edge(limits.STOPS, 3, lambda count: model.generate("a", stop=["b"] * count))
    check_edge(limits.STOP_LENGTH, 5, lambda length: model.generate("a", stop=["b" * length]))


def test_inputs(embedder, reranker, check_edge):
    check_edge(limits.INPUTS, 3, lambda count: embedder.embed(["a"] * count))
    check_edge(limits.INPUTS, 3, lambda count: reranker.rerank("a", ["b"] * count))


def test_only_long_inputs_count_as_a_prompt(embedder, check_edge):
    check_edge(limits.PROMPT, 70_000, lambda size: embedder.embed(["a" * size, "b" * 60_000]))


def test_a_query_counts_once_for_each_document(reranker, check_edge):
    check_edge(limits.BODY, 10, lambda count: reranker.rerank("a", ["a longer document"] * count))


def test_the_depth_of_a_schema(model, check_edge):
    check_edge(limits.SCHEMA_DEPTH, 5, lambda levels: model.generate("a", format=nested(levels)))


@pytest.mark.parametrize("kind", ["regex", "string"])
def test_the_length_of_a_pattern(model, check_edge, kind):
    check_edge(limits.PATTERN_LENGTH, 9, lambda size: model.generate("a", format={"type": kind, "pattern": "a" * size}))


def test_the_steps_of_a_schema(model, check_cost):
    schema = {"properties": {f"key{number}": {"type": "integer"} for number in range(20)}}
    check_cost(limits.GRAMMAR_STEPS, 10, 1000, lambda: model.generate("a", format=schema))


def test_the_fuel_of_a_grammar(model, check_cost):
    schema = {"enum": [f"{number**3} words" for number in range(50)]}
    check_cost(limits.GRAMMAR_FUEL, 20, 10**6, lambda: model.generate("a", format=schema))


def test_the_size_of_a_template(model, check_edge):
    check_edge(limits.TEMPLATE_SIZE, 50, lambda size: model.generate("a", template="{{ .Prompt }}".ljust(size)))


def test_the_depth_of_a_template(check_edge):
    check_edge(limits.TEMPLATE_DEPTH, 4, lambda levels: Template("{{ if 1 }}" * levels + "{{ end }}" * levels))

    def call(levels):
        recursion = '{{ define "t" }}{{ if . }}{{ template "t" (slice . 1) }}{{ end }}{{ end }}{{ template "t" . }}'
        Template(recursion).render("a" * (levels - 1))

    check_edge(limits.TEMPLATE_DEPTH, 6, call)


def test_the_steps_of_a_template(model, check_cost):
    template = "{{ range 100 }}{{ end }}{{ .Prompt }}"
    check_cost(limits.TEMPLATE_STEPS, 99, 1000, lambda: model.generate("a", template=template))


def test_the_output_of_a_template(check_edge):
    check_edge(limits.TEMPLATE_OUTPUT, 1000, lambda size: Template("{{ . }}!").render("a" * (size - 1)))


def test_a_refusal_is_worded_once(model):
    with pytest.raises(InvalidRequestError) as refusal:
        model.generate("a", format=nested(limits.SCHEMA_DEPTH.default + 1))
    assert str(refusal.value).count("invalid JSON schema") == 1


def test_a_schema_that_holds_itself_is_refused(model):
    schema = {"type": "array"}
    schema["items"] = schema
    with pytest.raises(InvalidRequestError, match="Circular"):
        model.generate("a", format=schema)
