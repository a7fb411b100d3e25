"""Models of random weights, whose every choice is the grammar's doing, with each kind of vocabulary."""

import json

import jsonschema
import pytest

from ollama_native import Model
from tests.formats import vocabularies
from tests.formats.checkpoints import convert, edit_json, tiny_llama
from tests.grammar.schemas import record

WORDS = "the water rises"
SCHEMA = record(
    quick={"const": f"{WORDS} 🦙 e\u0301 </s><think>"},
    free={"type": "string", "maxLength": 12},
    count={"type": "integer", "minimum": 0, "maximum": 999},
)
KINDS = {
    "sentencepiece": vocabularies.sentencepiece_style,
    "qwen2": vocabularies.byte_level,
    "gpt2": lambda folder: vocabularies.byte_level(folder, "gpt2"),
}
SPECIAL = range(3)


@pytest.fixture(params=KINDS)
def folder(request, tmp_path):
    folder = tiny_llama(tmp_path / "tiny")
    KINDS[request.param](folder)
    return folder


def test_replies_are_valid_and_never_hold_a_special_token(folder):
    with Model(convert(folder), top_k=0, top_p=1, logit_bias=dict.fromkeys(SPECIAL, 100)) as model:
        for seed in range(10):
            reply = model.generate("a", raw=True, format=SCHEMA, seed=seed)
            assert reply.done_reason == "stop"
            jsonschema.validate(value := json.loads(reply.text), SCHEMA)
            assert not any(special in value["free"] for special in ("<s>", "</s>", "<unk>"))


def test_forced_text_is_cut_as_the_tokenizer_cuts_it(folder):
    with Model(convert(folder)) as model:
        reply = model.generate("a", raw=True, format={"const": WORDS}, top_logprobs=0)
        canonical = len(model.tokenize(f'\n"{WORDS}"')) - len(model.tokenize("\n"))
    assert reply.text == f'"{WORDS}"'
    assert len(reply.logprobs) == canonical < len(WORDS)


def test_any_end_token_ends_a_number_and_none_ends_a_string(tmp_path):
    folder = tiny_llama(tmp_path / "tiny")
    word = vocabularies.byte_level(folder).token_to_id("Ġthe")
    edit_json(folder / "generation_config.json", eos_token_id=[2, word])
    with Model(convert(folder), seed=0) as model:
        for end in (2, word):
            reply = model.generate("a", raw=True, format={"type": "integer", "minimum": 1}, logit_bias={end: 100})
            assert (reply.done_reason, reply.generated_tokens, reply.text.isdigit()) == ("stop", 2, True)
            reply = model.generate("a", raw=True, format={"type": "string", "maxLength": 9}, logit_bias={end: 100})
            assert isinstance(json.loads(reply.text), str)
