"""The messages that a request stands for, and which of them go when they do not fit."""

from collections.abc import Sequence
from dataclasses import replace

from ollama_native.request import Message, Request


def conversation(request: Request) -> list[Message]:
    preset = request.preset
    if request.messages is None:
        asked = [Message("user", request.prompt, images=request.images)]
    else:
        asked = _with_tool_names([replace(message, role=message.role.lower()) for message in request.messages])
    brings_system = bool(asked) and asked[0].role == "system"
    system = request.system or ("" if brings_system else preset.system)
    # A context comes from an earlier reply, so it already holds the preset's messages.
    examples = () if request.context else preset.messages
    return [*([Message("system", system)] if system else []), *examples, *asked]


def cuts(messages: Sequence[Message]) -> list[int]:
    """The places before which messages may be dropped: each later turn, and each later round of calls in the last."""
    spoken = [index for index, message in enumerate(messages) if message.role != "system"]
    turns = [index for index in spoken[1:] if messages[index].role == "user"]
    later = range(max(_task(messages), 0) + 1, len(messages) - 1)
    return turns + [i for i in later if messages[i].role == "assistant" and messages[i - 1].role == "tool"]


def from_cut(messages: Sequence[Message], cut: int) -> list[Message]:
    """The system messages and the user's last message always stay."""
    task = _task(messages)
    return [m for index, m in enumerate(messages) if index >= cut or index == task or m.role == "system"]


def _task(messages: Sequence[Message]) -> int:
    return max((index for index, message in enumerate(messages) if message.role == "user"), default=-1)


def _with_tool_names(messages: list[Message]) -> list[Message]:
    """Some templates name the tool of a result, for which a client may have given only the call's id."""
    names: dict[str, str] = {}
    for index, message in enumerate(messages):
        names |= {call.id: call.name for call in message.tool_calls if call.id}
        if message.role == "tool" and not message.tool_name:
            messages[index] = replace(message, tool_name=names.get(message.tool_call_id, ""))
    return messages
