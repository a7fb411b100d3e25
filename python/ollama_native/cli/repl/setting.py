"""The chat's `/set`."""

from ollama_native import options
from ollama_native.cli.preferences import read_format, read_think
from ollama_native.cli.repl import help
from ollama_native.cli.repl.conversation import Conversation
from ollama_native.cli.repl.history import History
from ollama_native.cli.repl.prompt import first_word, unquoted
from ollama_native.errors import InvalidRequestError
from ollama_native.store.modelfile import typed_parameter


def change(conversation: Conversation, history: History, argument: str) -> str:
    """Returns what to tell the user."""
    preferences = conversation.preferences
    name, value = first_word(argument)
    match name:
        case "parameter":
            return _parameter(conversation, *first_word(value))
        case "system" if value:
            conversation.system = unquoted(value)
            return "Set system message."
        case "format":
            if not value:
                raise InvalidRequestError("/set format takes json, a JSON schema or a list of choices")
            preferences.format = read_format(value)
            return f"Set format to '{'json' if value == 'json' else 'schema'}' mode."
        case "noformat":
            preferences.format = None
            return "Disabled format."
        case "think":
            return _think(conversation, value)
        case "nothink":
            preferences.think = False
        case "verbose" | "quiet":
            preferences.verbose = name == "verbose"
        case "wordwrap" | "nowordwrap":
            preferences.word_wrap = name == "wordwrap"
        case "history" | "nohistory":
            history.is_saved = name == "history"
        case "" | "system":
            return help.SET
        case _:
            return help.unknown(f"/set {name}")
    return f"Set '{name}' mode."


def _parameter(conversation: Conversation, name: str, text: str) -> str:
    if not text:
        return help.PARAMETERS
    options.check({name: None}, strict=True)
    value = text.split() if name == "stop" else typed_parameter(name, text)
    options.check({name: value})
    conversation.preferences.options[name] = value
    return f"Set parameter '{name}' to '{', '.join(value) if name == 'stop' else text}'"


def _think(conversation: Conversation, level: str) -> str:
    think = read_think(level or "true")
    conversation.target.check_think(think)
    conversation.preferences.think = think
    return f"Set 'think' mode to '{level}'." if level else "Set 'think' mode."
