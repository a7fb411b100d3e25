import re

import pytest

from tests.cli.processes import COMMAND, CTRL_C, CTRL_D, Terminal, visible
from tests.models import COUNT

PROMPT = ">>> "


def chat(name, variants, *flags):
    terminal = Terminal(*COMMAND, "run", name, *flags, **variants)
    terminal.read_until(PROMPT)
    return terminal


def say(terminal, line):
    """What is printed between the echo of the line and the next prompt."""
    terminal.type(f"{line}\r")
    return visible(terminal.read_until(PROMPT)).partition("\n")[2].removesuffix(PROMPT).strip()


def prompt_tokens(printed):
    return int(re.search(r"prompt eval count: +(\d+)", printed)[1])


def test_a_chat_remembers_until_it_is_cleared(variants):
    question = "What is the capital of France?"
    with chat("brief", variants, "--verbose") as terminal:
        first = say(terminal, question)
        second = say(terminal, question)
        assert say(terminal, "/clear") == "Cleared session context"
        third = say(terminal, question)
    assert "Paris" in first
    assert prompt_tokens(second) > prompt_tokens(first) == prompt_tokens(third)
    assert re.search(r"load duration: +0s", second)


def test_ctrl_c_stops_only_the_reply_and_at_the_prompt_only_the_line(variants):
    with chat("endless", variants) as terminal:
        terminal.type(f"{COUNT}\r")
        terminal.read_until("14,")
        terminal.type(CTRL_C)
        assert re.fullmatch(r"[\d ,^C]*\n\n>>> ", visible(terminal.read_until(PROMPT)))
        assert say(terminal, "/clear") == "Cleared session context"
        terminal.type("half a line")
        terminal.read_until("half a line")
        terminal.wait_until_blocked()
        terminal.type(CTRL_C)
        assert "/bye to exit" in terminal.read_until(PROMPT)
        terminal.type(f"{COUNT}\r")
        assert " 13, 14," in terminal.read_until("14,")


def test_commands_and_empty_lines_do_not_reach_the_model_but_a_path_does(variants):
    with chat("counter", variants) as terminal:
        assert say(terminal, "") == ""
        assert "/clear" in say(terminal, "/?")
        assert say(terminal, "/frobnicate now") == "Unknown command '/frobnicate'. Type /? for help"
        assert say(terminal, f"/tmp/numbers {COUNT}") == "13, 14,"


@pytest.mark.parametrize("keys", ["/bye\r", CTRL_D])
def test_leaving_is_a_success(keys, variants):
    with chat("counter", variants) as terminal:
        terminal.type(keys)
        status, rest = terminal.finish()
    assert (status, visible(rest).replace("/bye", "").strip()) == (0, "")
