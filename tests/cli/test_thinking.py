import pytest

from ollama_native.store.creating import create
from ollama_native.store.modelfile import Modelfile
from tests import thinker
from tests.cli.chats import chat

THOUGHT = [{"message": {"thinking": "Hm"}}, {"message": {"thinking": "m."}}, {"message": {"content": "Yes"}}]


@pytest.fixture
def thinking_model(store, command):
    create("thinker", Modelfile("brief", template=thinker.TEMPLATE, parameters={"num_predict": 4}), store)
    yield "thinker"
    command("rm", "thinker")


def test_a_real_model_thinks_unless_told_not_to(thinking_model, command):
    shown, hidden, plain = (
        command("run", thinking_model, "Is rain wet?", flag) for flag in ("--think", "--hidethinking", "--think=false")
    )
    assert shown.stdout.startswith("Thinking...\n")
    assert shown.stdout.endswith("\n...done thinking.\n\n")
    assert (hidden.stdout, "still thinking" in hidden.stderr) == ("", True)
    assert plain.stdout.strip()
    assert "Thinking..." not in plain.stdout
    assert "does not support thinking" in command("run", "brief", "--think", "Hi").stderr


def test_a_chat_shows_thinking_in_grey_and_keeps_it_apart(scripted):
    scripted.replies["chat"] = [*THOUGHT, {"done": True}]
    said = {"role": "assistant", "content": "Yes", "thinking": "Hmm."}
    with chat("model", "--think", NO_COLOR="") as terminal:
        assert terminal.say("One") == "Thinking...\nHmm.\n...done thinking.\n\nYes"
        assert "\x1b[38;5;245mHm\x1b[0m" in terminal.before
        terminal.say("Two")
        assert scripted.bodies["chat"]["messages"][1] == said

        scripted.replies["show"] = {"capabilities": ["completion"]}
        assert terminal.say("/load other").endswith('Error: "other" does not support thinking')
        terminal.say("/save kept")
    assert scripted.bodies["create"]["messages"][1::2] == [said, said]
