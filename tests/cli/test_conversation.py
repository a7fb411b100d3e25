"""The chat on a pseudo-terminal. A test covers much, since starting one is what takes the time."""

import re
import shlex
import sys

from tests.cli.chats import chat
from tests.cli.processes import CTRL_C, CTRL_D
from tests.models import COUNT

QUESTION = "What is the capital of France?"
UP, CTRL_G, ALT_ENTER = "\x1b[A", "\x07", "\x1b\r"


def prompt_tokens(printed):
    return int(re.search(r"prompt eval count: +(\d+)", printed)[1])


def sent(scripted):
    return [message["content"] for message in scripted.bodies["chat"]["messages"]]


def test_a_chat_remembers_and_can_be_saved_loaded_and_cleared(store):
    with chat("brief", "--verbose") as terminal:
        assert terminal.say("/set parameter num_predict 8") == "Set parameter 'num_predict' to '8'"
        assert terminal.say("/set system Be brief.") == "Set system message."
        first = terminal.say(QUESTION)
        assert terminal.say("/save kept") == "Created new model 'kept'"
        second = terminal.say(QUESTION)
        assert terminal.say("/clear") == "Cleared session context"
        assert prompt_tokens(second) > prompt_tokens(first) == prompt_tokens(terminal.say(QUESTION))

        assert terminal.say("/load nothing").endswith("Error: model 'nothing' not found")
        assert re.fullmatch(rf"Loading model 'kept'\n>>> {QUESTION}\?\n.*Paris.*", terminal.say("/load kept"))
        assert prompt_tokens(terminal.say(QUESTION)) == prompt_tokens(second)
        terminal.say("/save kept")
        terminal.say("/save again")
        assert "again:latest" in terminal.say("/list ag")
        assert "SYSTEM Be brief." in terminal.say("/show modelfile")
        assert terminal.leave("/bye\r") == 0
    preset = store.resolve("again").preset
    assert (preset.system, preset.options) == ("Be brief.", {"temperature": 0, "num_predict": 8})
    assert [message.role for message in preset.messages] == ["user", "assistant"] * 2


def test_ctrl_c_stops_only_the_reply_and_at_the_prompt_only_the_line(store):
    with chat("endless") as terminal:
        terminal.submit(f"{COUNT}\r")
        terminal.expect_exact("14,")
        terminal.send(CTRL_C)
        assert re.fullmatch(r"[\d\s,^C]*", terminal.printed())
        terminal.submit(f"half a line{CTRL_C}")
        assert terminal.printed() == ""
        terminal.submit(CTRL_C)
        assert terminal.printed() == "Use Ctrl + d or /bye to exit."
        terminal.say("/clear")
        terminal.say("/set parameter stop 15 16")
        assert terminal.say(f"/tmp/numbers {COUNT}") == "13, 14,"
        assert terminal.leave(CTRL_D) == 0


def test_a_chat_with_a_file_is_saved_with_the_file(text_gguf, served):
    with chat(text_gguf) as terminal:
        assert re.search(r"architecture +llama\n +parameters +134.52M", terminal.say("/show info"))
        assert "<|im_start|>" in terminal.say("/show template")
        terminal.say("/set parameter num_predict 2")
        assert terminal.say("/show modelfile") == f"FROM {text_gguf}\nPARAMETER num_predict 2"
        terminal.say("Hello")
        assert terminal.say("/save filed").endswith("Created new model 'filed'")
    spec = served.resolve("filed")
    assert (spec.weights[0].name, spec.preset.messages[0].content) == (text_gguf.name, "Hello")


def test_settings_reach_the_requests_and_mistakes_end_nothing(scripted):
    scripted.replies["show"] |= {"details": {"parent_model": "/models/base.gguf"}, "license": "MIT\x1b[2J"}
    with chat("model") as terminal:
        for line, response in {
            "": "",
            "/?": "Available Commands:\n  /set ",
            "/help shortcuts": "Available keyboard shortcuts:",
            "/set": "Available Commands:\n  /set parameter",
            "/set parameter seed": "Available Parameters",
            "/show": "Available Commands:\n  /show info",
            "/save": "Usage:",
            "/frobnicate now": "Unknown command '/frobnicate'. Type /? for help",
            "/set colour": "Unknown command '/set colour'",
            "/set parameter temperatur 1": 'Error: unknown option "temperatur"; did you mean temperature?',
            "/set parameter top_k many": "Error: invalid int value [many]",
            "/set parameter top_p 7": 'Error: option "top_p" must be between 0 and 1',
            "/set format yaml": "Error: invalid format",
            "/show system": "No system message was specified for this model.",
            "/show license": "MIT␛[2J",
            "/set parameter seed 7": "Set parameter 'seed' to '7'",
            "/set think low": "Set 'think' mode to 'low'.",
            "/set format json": "Set format to 'json' mode.",
            "/set verbose": "Set 'verbose' mode.",
            "One": "Fine\ntotal duration:",
        }.items():
            assert terminal.say(line).startswith(response), line
        body = scripted.bodies["chat"]
        assert (sent(scripted), body["options"], body["think"], body["format"]) == (["One"], {"seed": 7}, "low", "json")
        assert re.search(r"User defined parameters:\n  seed +7", terminal.say("/show parameters"))

        for setting in "nothink", "noformat", "quiet":
            terminal.say(f"/set {setting}")
        scripted.replies["chat"] = [{"error": "it broke"}]
        assert terminal.say("Two") == "Error: it broke"
        scripted.replies["chat"] = [{"message": {"thinking": "\x1b]0;x\x07", "content": "word " * 30}, "done": True}]
        assert re.fullmatch(r"Thinking...\n␛]0;x␇\n...done thinking.\n\n(word ){19}word\n.*", terminal.say("Three"))
        assert (sent(scripted), scripted.bodies["chat"]["think"]) == (["One", "Fine", "Three"], False)
        assert "format" not in scripted.bodies["chat"]
        terminal.say("/set nowordwrap")
        assert terminal.say("Four").endswith("\n" + ("word " * 30).strip())

        terminal.say("/save kept")
    assert scripted.bodies["create"]["from"] == "model"


def test_several_lines_by_quotes_paste_key_or_editor(scripted):
    append = "import sys; open(sys.argv[1], 'a').write('\\nedited\\n')"
    with chat("model", OLLAMA_EDITOR=shlex.join([sys.executable, "-c", append])) as terminal:
        terminal.say('/set system """Be\r  brief"""')
        terminal.say('"""one\r\r/bye\r"""')
        terminal.say("\x1b[200~two\r\nlines\x1b[201~ pasted")
        terminal.say(f"three{ALT_ENTER}more")
        terminal.submit(f"four{CTRL_G}")
        terminal.printed()
        terminal.say("!")
    questions = ["one\n\n/bye\n", "two\nlines pasted", "three\nmore", "four\nedited!"]
    assert (sent(scripted)[0], sent(scripted)[1::2]) == ("Be\n  brief", questions)


def test_history_lasts_follows_ollamas_and_leaves_that_alone(scripted, home):
    (home / ".ollama").mkdir()
    (home / ".ollama" / "history").write_text("theirs\n")
    with chat("model", OLLAMA_EDITOR=home / "no-such-editor") as terminal:
        terminal.say('"""two\rlines"""')
        terminal.say("/set nohistory")
        terminal.submit(f"secret{CTRL_G}")
        assert "name one in OLLAMA_EDITOR" in terminal.printed()
        terminal.say("")
        assert sent(scripted)[-1] == "secret"
    ours = home / ".ollama" / "native_history"
    kept = ours.read_text()
    with chat("model", OLLAMA_NOHISTORY=1) as terminal:
        terminal.expect_exact("Send a message")
        terminal.say(UP * 2)
        terminal.expect_exact("Send a message")
        terminal.say(UP * 6)
    assert sent(scripted)[::2] == ["two\nlines", "theirs"]
    assert (ours.read_text(), ours.stat().st_mode & 0o777, "secret" in kept) == (kept, 0o600, False)
    assert (home / ".ollama" / "history").read_text() == "theirs\n"
