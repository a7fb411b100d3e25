"""What every renderer needs to know of a conversation."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from ollama_native.request import Message


def turns(messages: Sequence[Message]) -> Iterator[tuple[int, list[Message]]]:
    """Each message alone, but consecutive results together, with the index of the first."""
    for role, group in groupby(enumerate(messages), lambda pair: pair[1].role):
        run = list(group)
        if role == "tool":
            yield run[0][0], [message for _, message in run]
        else:
            yield from ((index, [message]) for index, message in run)


def split_prefill(messages: Sequence[Message]) -> tuple[Sequence[Message], Message]:
    """The finished messages, and what the assistant has said of its next one, which may be nothing."""
    if not messages or messages[-1].role != "assistant":
        return messages, Message("assistant")
    last = messages[-1]
    is_thinking = last.content.startswith("<think>") and "</think>" not in last.content
    if is_thinking and not (last.thinking or last.tool_calls):
        last = Message("assistant", thinking=last.content.removeprefix("<think>"))
    return messages[:-1], last


def has_answer(message: Message) -> bool:
    return bool(message.content or message.tool_calls)


def thinking_and_content(message: Message) -> tuple[str, str]:
    """Some clients send the thinking back inside the content."""
    thinking, closed, content = message.content.partition("</think>")
    if message.thinking or not closed:
        return message.thinking, message.content
    return thinking.rpartition("<think>")[2], content.lstrip("\n")
