"""Reads messages and commands until the user leaves."""

import json
import re

from ollama_native.cli.listing import print_stored
from ollama_native.cli.preferences import Preferences
from ollama_native.cli.repl import help, setting
from ollama_native.cli.repl.conversation import Conversation
from ollama_native.cli.repl.history import History
from ollama_native.cli.repl.prompt import Prompt, first_word, unquoted
from ollama_native.cli.showing import summary
from ollama_native.cli.target import Target
from ollama_native.cli.terminal import print_error, print_model_text
from ollama_native.errors import Error

# A line that starts with a path, such as /etc/hosts, is a message.
_COMMAND = re.compile(r"/(\?|[a-z]+)")
_ABSENT = {"license": "license", "system": "system message", "template": "prompt template"}


def chat(target: Target, preferences: Preferences) -> None:
    conversation, history = Conversation(target, preferences), History()
    conversation.begin(target)
    prompt = Prompt(history)
    try:
        while True:
            try:
                _take(conversation, history, prompt.read())
            except KeyboardInterrupt:
                print(flush=True)
            except BrokenPipeError:
                raise
            except (Error, OSError) as error:
                # Even a server that is gone may come back, and what was said so far is only here.
                print_error(error)
    except EOFError:
        return
    finally:
        conversation.target.close()


def _take(conversation: Conversation, history: History, text: str) -> None:
    word, argument = first_word(text)
    if _COMMAND.fullmatch(word):
        if response := _command(conversation, history, word, argument):
            print_model_text(response)
    elif message := unquoted(text):
        conversation.ask(message)


def _command(conversation: Conversation, history: History, command: str, argument: str) -> str | None:
    """Returns what to tell the user."""
    match command:
        case "/bye" | "/exit":
            raise EOFError
        case "/?" | "/help":
            return help.TOPICS.get(argument.removeprefix("/"), help.GENERAL)
        case "/set":
            return setting.change(conversation, history, argument)
        case "/show":
            return _show(conversation, argument)
        case "/clear":
            conversation.messages.clear()
            return "Cleared session context"
        case "/load" | "/save" if not argument:
            return f"Usage:\n  {command} <modelname>"
        case "/save":
            conversation.save(argument)
            return f"Created new model '{argument}'"
        case "/load":
            _load(conversation, argument)
        case "/list":
            print_stored(argument)
        case _:
            return help.unknown(command)
    return None


def _load(conversation: Conversation, name: str) -> None:
    print_model_text(f"Loading model '{name}'")
    old, new = conversation.target, Target.find(name, pull=False)
    try:
        conversation.begin(new)
    finally:
        (old if conversation.target is new else new).close()


def _show(conversation: Conversation, part: str) -> str:
    description = conversation.target.description
    if conversation.system is not None:
        description = {**description, "system": conversation.system}
    if part == "info":
        return summary(description)
    if part == "parameters":
        return _parameters(description.get("parameters", ""), conversation.preferences)
    if part == "modelfile":
        return conversation.modelfile()
    if part in _ABSENT:
        return description.get(part) or f"No {_ABSENT[part]} was specified for this model."
    return help.unknown(f"/show {part}") if part else help.SHOW


def _parameters(stored: str, preferences: Preferences) -> str:
    own = stored.splitlines() or ["No additional parameters were specified for this model."]
    given = [f"{name:<30} {json.dumps(value, ensure_ascii=False)}" for name, value in preferences.options.items()]
    sections = {"Model defined parameters:": own, "User defined parameters:": given}
    return "\n".join("\n  ".join([title, *lines]) + "\n" for title, lines in sections.items() if lines)
