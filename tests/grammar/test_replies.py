"""Formats on the real text model, in this process."""

import gc
import json
import math
import re
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import ollama_native
from ollama_native import InvalidRequestError, Model
from ollama_native.engine.generator import Generator
from ollama_native.engine.grammar import Grammars
from tests.grammar.schemas import ADA, ECHO, Formats, Home, Large, Person, record
from tests.models import COUNT, TEXT_MODEL
from tests.processes import python

PERSON = Person.model_json_schema()


@pytest.fixture(scope="module")
def model(text_gguf):
    with Model(text_gguf, temperature=0, num_predict=300) as model:
        yield model


@pytest.fixture
def steps(monkeypatch):
    """Grows by one for each pass over the weights."""
    counted, evaluate = [], Generator._evaluate
    monkeypatch.setattr(Generator, "_evaluate", lambda *arguments: counted.append(1) or evaluate(*arguments))
    return counted


def test_a_record_is_filled_in_from_the_prompt(model):
    reply = model.chat([{"role": "user", "content": ADA}], format=PERSON)
    person = Person.model_validate_json(reply.text)
    assert (person.name, person.age, person.city, reply.done_reason) == ("Ada Hill", 36, "Lyon", "stop")
    assert reply.text == json.dumps(person.model_dump())


def test_json_is_an_object(model):
    assert json.loads(model.generate(ECHO, format="json").text) == {"age": 36}


@pytest.mark.parametrize("kind", [Formats, Home, Large])
def test_sampled_replies_fit_pydantic_models(model, kind):
    options = {"format": kind.model_json_schema(), "temperature": 0.8}
    # With some seeds, the model never ends a string.
    replies = (model.generate("Make up an example in JSON.", seed=seed, **options) for seed in (1, 2, 3))
    kind.model_validate_json(next(reply for reply in replies if reply.done_reason == "stop").text)


def test_forced_tokens_share_steps_and_change_no_text(text_gguf, steps):
    with Model(text_gguf, temperature=0.8, seed=3, repeat_penalty=1.1) as fresh:
        drafted = fresh.generate(ADA, format=PERSON)
        assert len(steps) < 0.75 * drafted.generated_tokens
        stepwise = fresh.generate(ADA, format=PERSON, draft_num_predict=0, top_logprobs=0)
    assert (drafted.text, drafted.generated_tokens) == (stepwise.text, stepwise.generated_tokens)


def test_the_model_is_not_run_once_nothing_is_left_to_choose(model, steps):
    model.generate("Hi", num_predict=1)
    steps.clear()
    reply = model.generate("Hi", format={"const": "é 🦙 <|im_end|> and more"}, draft_num_predict=0)
    assert (reply.text, reply.done_reason, len(steps)) == ('"é 🦙 <|im_end|> and more"', "stop", 1)


def test_forced_text_may_end_inside_a_character(model):
    choices = ["café", "cafè", "caf🦙", "caf🦚"]
    for pair in (choices[:2], choices[2:]):
        assert json.loads(model.generate("Hi", format={"enum": pair}).text) in pair


def test_logprobs_are_the_models_own_for_every_token(model):
    free = model.generate(ADA, top_logprobs=3, num_predict=1).logprobs[0]
    reply = model.generate(ADA, format=PERSON, top_logprobs=3)
    assert b"".join(logprob.bytes for logprob in reply.logprobs).decode() == reply.text
    assert len(reply.logprobs) == reply.generated_tokens
    assert [other.token for other in reply.logprobs[0].top_logprobs] == [other.token for other in free.top_logprobs]
    assert -math.inf < reply.logprobs[0].logprob < free.logprob


def test_the_last_token_that_fits_decides_between_stop_and_length(model):
    whole = model.generate(ADA, format=PERSON)
    assert model.generate(ADA, format=PERSON, num_predict=whole.generated_tokens).done_reason == "stop"
    cut = model.generate(ADA, format=PERSON, num_predict=whole.generated_tokens - 1)
    assert (cut.done_reason, cut.generated_tokens) == ("length", whole.generated_tokens - 1)
    assert whole.text.startswith(cut.text)


def test_a_stop_string_cannot_cut_the_json(model):
    assert Person.model_validate_json(model.generate(ADA, format=PERSON, stop=["Hill", "}"]).text).name == "Ada Hill"


def test_repetition_ends_a_reply_unless_the_schema_demands_it(model):
    (zero,) = model.tokenize("0")
    looping = model.generate("Hi", format={"type": "integer", "minimum": 1}, logit_bias={zero: 100})
    demanded = model.generate("Hi", format=record(a={"const": "0" * 100}, b={"type": "boolean"}))
    assert (looping.done_reason, demanded.done_reason) == ("repetition", "stop")


def test_a_bias_chooses_only_among_what_the_grammar_allows(model):
    (seven,), (word,) = model.tokenize("7"), model.tokenize("the")
    assert model.generate("Hi", format={"enum": [3, 7]}, logit_bias={seven: 50, word: 100}).text == "7"
    with pytest.raises(InvalidRequestError, match="bans every token that the format allows"):
        model.generate("Hi", format={"enum": [3, 7]}, logit_bias=dict.fromkeys(model.tokenize("37"), -math.inf))


def test_a_grammar_that_meets_a_limit_fails_alone(model):
    # After the first key, more ways are open at once than llguidance follows.
    wide = {"anyOf": [record(**{f"k{n}": {"type": "null"}}) for n in range(3000)]}
    expected = model.generate(COUNT, raw=True, num_predict=40).text
    neighbour = model.generate(COUNT, raw=True, num_predict=40, stream=True)
    first = next(neighbour).text
    with pytest.raises(InvalidRequestError, match=r"^the format cannot be followed.*simplify"):
        model.generate("Hi", format=record(a={"type": "boolean"}, b=wide))
    assert first + "".join(piece.text for piece in neighbour) == expected


def test_patterns_hold_beside_free_replies_that_they_leave_alone(model):
    patterns = [r"^\d{4}-\d{2}$", r"^\w{3}\s\w{2}$", r"^(?:a|b){3}$"]
    alone = model.generate(COUNT, raw=True, num_predict=24).text
    with ThreadPoolExecutor(6) as pool:
        free = [pool.submit(model.generate, COUNT, raw=True, num_predict=24) for _ in patterns]
        held = [pool.submit(model.generate, "Hi", format={"type": "string", "pattern": each}) for each in patterns]
    assert [reply.result().text for reply in free] == [alone] * len(patterns)
    for pattern, reply in zip(patterns, held, strict=True):
        assert re.fullmatch(pattern, json.loads(reply.result().text))


def test_each_prompt_of_a_list_has_its_own_place_in_the_grammar(model):
    replies = model.generate([ADA, ADA.replace("36", "71")], format=PERSON)
    assert [Person.model_validate_json(reply.text).age for reply in replies] == [36, 71]


@pytest.mark.parametrize(
    ("wrong", "reason"),
    [
        ("yaml", 'expected "json"'),
        (Person, "pass its model_json_schema"),
        ({"enum": {1}}, "not a JSON value"),
        ({"const": "\ud800"}, "surrogates"),
        ({"$ref": "#/$defs/Nope"}, "does not exist"),
    ],
    ids=ascii,
)
def test_a_wrong_format_is_an_invalid_request(model, wrong, reason):
    with pytest.raises(InvalidRequestError, match=reason):
        model.generate("Hi", format=wrong)


def test_the_module_functions_take_a_format(text_gguf):
    settings = {"format": PERSON, "options": {"temperature": 0}}
    parts = ollama_native.chat(TEXT_MODEL, [{"role": "user", "content": ADA}], stream=True, **settings)
    assert Person.model_validate_json("".join(part.message.content for part in parts)).age == 36
    assert Person.model_validate_json(ollama_native.generate(TEXT_MODEL, ADA, keep_alive=0, **settings).response)


def test_a_closed_model_lets_go_of_its_vocabulary(text_gguf, monkeypatch):
    lexicons, build = [], Grammars.__init__
    monkeypatch.setattr(Grammars, "__init__", lambda self, it: lexicons.append(weakref.ref(it)) or build(self, it))
    with Model(text_gguf) as model:
        model.generate("Hi", format={"type": "null"})
    gc.collect()
    assert [lexicon() for lexicon in lexicons] == [None]


def test_llguidance_is_imported_only_for_a_format(text_gguf):
    script = f"""
        import sys, ollama_native
        model = ollama_native.Model({str(text_gguf)!r}, num_predict=1)
        for format in (None, "json"):
            model.generate("Hi", format=format)
            print("llguidance" in sys.modules)
    """
    with python(script) as process:
        assert process.communicate() == ("False\nTrue\n", "")
