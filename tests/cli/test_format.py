import json
import re

import pytest

from tests.cli.chats import chat
from tests.cli.processes import failure, output, run
from tests.grammar.schemas import record
from tests.models import EMBEDDING_MODEL

SCHEMA = json.dumps(record(capital={"enum": ["Paris", "Rome"]}))


def test_an_answer_follows_the_format(variants):
    question = "What is the capital of France?"
    assert output("run", "brief", "--format", SCHEMA, question, **variants) == '{"capital": "Paris"}\n'


def test_json_that_is_cut_short_gets_a_note(variants):
    result = run("run", "narrow", "--format", "json", "Hi", **variants)
    assert result.stdout.startswith("{")
    assert "before its format was complete" in result.stderr


def test_an_answer_is_one_of_the_choices_or_matches_the_pattern(store, command):
    assert command("run", "brief", "--format", '["né", "ja"]', "Well?").stdout in ("né\n", "ja\n")
    pattern = json.dumps({"type": "regex", "pattern": "[0-9]{3}"})
    assert re.fullmatch(r"\d{3}\n", command("run", "brief", "--format", pattern, "Well?").stdout)


def test_every_reply_of_a_chat_follows_the_format(variants):
    with chat("brief", "--format", SCHEMA, **variants) as terminal:
        assert [list(json.loads(terminal.say(line))) for line in ("France?", "Italy?")] == [["capital"]] * 2


@pytest.mark.parametrize(
    ("wrong", "reason"), [("yaml", 'expected "json"'), ("{", "not valid JSON"), ('{"type": "text"}', "Invalid type")]
)
def test_a_wrong_format_is_explained(variants, wrong, reason):
    assert reason in failure("run", "brief", "--format", wrong, "Hi", **variants)


def test_an_embedding_model_takes_no_format(embedding_gguf):
    assert "--format is for text models" in failure("run", EMBEDDING_MODEL, "--format", "json", "Hi")
