"""A conversation put in the form that Harmony templates can show, and its last turn left open."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any

from ollama_native.chat.harmony.markers import ANALYSIS, ASSISTANT, CALL, CHANNEL, COMMENTARY, END, FINAL, MESSAGE
from ollama_native.chat.harmony.names import BUILT_IN, identifiers, parameters_of
from ollama_native.chat.layout import Piece, PieceRenderer, Tools, text_of
from ollama_native.chat.reply.json_form import as_json
from ollama_native.request import Message, Think, ToolCall

_LEVELS: dict[Think, str] = {None: "medium", True: "medium", False: "low", "max": "high"}
_INSTRUCTING = ("system", "developer")


class Prompts:
    def __init__(self, render: PieceRenderer) -> None:
        self._render = render

    def __call__(self, messages: Sequence[Message], tools: Tools, think: Think) -> list[Piece]:
        spell = self._spelling(messages, tools)
        declared = [{**tool, "function": _declared(tool["function"], spell)} for tool in tools]
        history = [_renamed(message, spell) for message in _paired(_instructions_first(messages))]
        # Templates do not agree on a last turn of the assistant, so it is written here.
        begun: list[Message] = []
        while history and history[-1].role == "assistant":
            begun.insert(0, history.pop())
        ending = _open_turn(begun, thinks=think is not False, may_call=bool(tools))
        return [*self._render(history, declared, _LEVELS.get(think, think)), (ending, False)]

    def _spelling(self, messages: Sequence[Message], tools: Tools) -> Callable[[str], str]:
        called = [call.name for message in messages for call in message.tool_calls]
        answered = [message.tool_name for message in messages if message.tool_name]
        spelled = identifiers([tool["function"]["name"] for tool in tools], [*called, *answered])
        return lambda name: name if not name or (name in BUILT_IN and self._knows_built_in) else spelled[name]

    @cached_property
    def _knows_built_in(self) -> bool:
        """If not, the template would declare them among the functions, where they need identifiers like any other."""
        tool = {"type": "function", "function": {"name": "browser.search", "description": "", "parameters": {}}}
        pieces = self._render([Message("user", "?")], [tool], "medium")
        return "namespace browser" in text_of(pieces)


def _declared(function: Mapping[str, Any], spell: Callable[[str], str]) -> dict[str, Any]:
    """The vendor's template fails without a description."""
    parameters = parameters_of(function["name"], function.get("parameters", {}))
    return {"description": "", **function, "name": spell(function["name"]), "parameters": parameters}


def _instructions_first(messages: Sequence[Message]) -> list[Message]:
    """There is one place for them, and the vendor's template drops all but a first message."""
    instructions = "\n\n".join(message.content for message in messages if message.role in _INSTRUCTING)
    spoken = [message for message in messages if message.role not in _INSTRUCTING]
    return [Message("system", instructions), *spoken] if instructions else spoken


def _paired(messages: Sequence[Message]) -> list[Message]:
    paired: list[Message] = []
    for are_results, run in groupby(messages, key=lambda message: message.role == "tool"):
        if are_results and paired and paired[-1].tool_calls:
            paired += _in_turns(paired.pop(), list(run))
        else:
            paired += run
    return paired


def _in_turns(caller: Message, results: Sequence[Message]) -> Iterator[Message]:
    """Each call followed by its result, which bears its name. The model knows no other order."""
    waiting = list(caller.tool_calls)
    for place, result in enumerate(results, 1):
        if waiting:
            call = waiting.pop(_answered(waiting, result))
            yield replace(caller, tool_calls=(call, *(waiting if place == len(results) else ())))
            caller = Message("assistant")
        yield replace(result, tool_name=result.tool_name or call.name)


def _answered(calls: Sequence[ToolCall], result: Message) -> int:
    fits = [(bool(call.id) and call.id == result.tool_call_id, call.name == result.tool_name) for call in calls]
    return fits.index(max(fits))


def _renamed(message: Message, spell: Callable[[str], str]) -> Message:
    calls = tuple(replace(call, name=spell(call.name)) for call in message.tool_calls)
    return replace(message, tool_calls=calls, tool_name=spell(message.tool_name))


def _open_turn(begun: Sequence[Message], *, thinks: bool, may_call: bool) -> str:
    """What follows the template's last `<|start|>assistant`."""
    thinking = "\n\n".join(message.thinking for message in begun if message.thinking)
    content = "\n\n".join(message.content for message in begun if message.content)
    calls = [call for message in begun for call in message.tool_calls]
    if thinking and thinks and not content and not calls:
        return ANALYSIS + thinking
    text = f"{ANALYSIS}{thinking}{END}{ASSISTANT}" if thinking else ""
    if calls:
        text += f"{COMMENTARY}{content}{END}{ASSISTANT}" if content else ""
        text += "".join(map(_unanswered, calls))
    elif content:
        return text + FINAL + content
    return text if thinks or may_call else text + FINAL


def _unanswered(call: ToolCall) -> str:
    recipient = call.name if call.name in BUILT_IN else f"functions.{call.name}"
    return f"{CHANNEL}commentary to={recipient}{MESSAGE}{as_json(call.arguments)}{CALL}{ASSISTANT}"
