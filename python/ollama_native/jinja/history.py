"""Completes the calls and results of a chat, since templates want more of them than clients send."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, pairwise

from ollama_native.request import Message, ToolCall

_SHORT_ID = re.compile("[A-Za-z0-9]{9}")


def linked(messages: Sequence[Message], *, short_ids: bool) -> list[Message]:
    """Each call has an id, and each result the id and name of its call. A longer chat keeps the ids of a shorter.

    `short_ids` are nine letters and digits, as Mistral's templates demand.
    """
    numbers = count(1)
    unanswered: list[ToolCall] = []
    complete = []
    for message in messages:
        if message.tool_calls:
            unanswered = [replace(call, id=call.id or f"call{next(numbers):05}") for call in message.tool_calls]
            message = replace(message, tool_calls=tuple(unanswered))
        elif message.role == "tool" and (call := _take_answered(unanswered, message)):
            message = replace(message, tool_name=message.tool_name or call.name, tool_call_id=call.id)
        elif message.role == "tool" and not message.tool_call_id:
            message = replace(message, tool_call_id=f"call{next(numbers):05}")
        complete.append(_with_short_ids(message) if short_ids else message)
    return complete


def one_call_a_turn(messages: Sequence[Message]) -> Iterator[Message]:
    """Each call is followed by its own result. The messages are `linked`."""
    place = 0
    while place < len(messages):
        turn, end = messages[place], place + 1
        while len(turn.tool_calls) > 1 and end < len(messages) and messages[end].role == "tool":
            end += 1
        results = list(messages[place + 1 : end])
        yield replace(turn, tool_calls=turn.tool_calls[:1])
        for answered, call in pairwise(turn.tool_calls):
            if result := next((result for result in results if result.tool_call_id == answered.id), None):
                results.remove(result)
                yield result
            yield Message("assistant", tool_calls=(call,))
        yield from results
        place = end


def _take_answered(calls: list[ToolCall], result: Message) -> ToolCall | None:
    by_id = [call for call in calls if call.id == result.tool_call_id]
    by_name = [call for call in calls if result.tool_name in ("", call.name)]
    if call := next(iter(by_id or by_name), None):
        calls.remove(call)
    return call


def _with_short_ids(message: Message) -> Message:
    calls = tuple(replace(call, id=_short(call.id)) for call in message.tool_calls)
    return replace(message, tool_calls=calls, tool_call_id=message.tool_call_id and _short(message.tool_call_id))


def _short(given: str) -> str:
    return given if _SHORT_ID.fullmatch(given) else hashlib.sha256(given.encode(errors="replace")).hexdigest()[:9]
