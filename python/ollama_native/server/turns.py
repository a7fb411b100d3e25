"""Reads a conversation that comes as typed blocks, as Anthropic's Messages and OpenAI's Responses send it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from ollama_native.request import Message


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def image_part(image: bytes) -> Message:
    return Message("", images=(image,), image_offsets=(0,))


def in_order(parts: Iterable[Message], separator: str) -> tuple[str, tuple[int, ...]]:
    """The content, and where its images stand. As vendors' templates have it, nothing parts an image from a text."""
    texts: list[str] = []
    offsets: list[int] = []
    length, after_text = 0, False
    for part in parts:
        lead = separator if after_text and 0 not in part.image_offsets else ""
        offsets += [length + len(lead) + offset for offset in part.image_offsets]
        texts += [lead, part.content]
        length += len(lead) + len(part.content)
        after_text = len(part.content) not in part.image_offsets
    return "".join(texts), tuple(offsets)


def combined(role: str, parts: Sequence[Message]) -> Message:
    content, image_offsets = in_order((part for part in parts if part.content or part.images), "\n\n")
    return Message(
        role,
        content,
        paragraphs(*(part.thinking for part in parts)),
        tuple(image for part in parts for image in part.images),
        tuple(call for part in parts for call in part.tool_calls),
        image_offsets=image_offsets,
    )


def conversation(parts: Iterable[Message]) -> tuple[Message, ...]:
    """Neighbours of one role become one turn, since many templates insist on it."""
    turns: list[Message] = []
    for role, run in groupby(_system_first(parts), key=lambda part: part.role):
        neighbours = list(run)
        turns += neighbours if role == "tool" else [combined(role, neighbours)]
    return tuple(turns)


def _system_first(parts: Iterable[Message]) -> Iterator[Message]:
    """A later system message is the user's. Templates would refuse it, or move it to the top and spoil the cache."""
    begun = False
    for part in parts:
        begun = begun or part.role != "system"
        yield replace(part, role="user") if begun and part.role == "system" else part
