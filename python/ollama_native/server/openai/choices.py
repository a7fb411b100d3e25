"""Runs the choices of one request together, and words what surrounds them."""

import asyncio
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import ClassVar

from ollama_native import settings
from ollama_native.api.routes import NOT_FOUND
from ollama_native.events import Done, Event, Text
from ollama_native.server.endpoint import Stream
from ollama_native.server.fields import warnings_field
from ollama_native.server.openai.generation import GenerationBody
from ollama_native.server.service import Service
from ollama_native.wire.calls import Call
from ollama_native.wire.replies import Json, collect

Reply = tuple[Text, Done]
_Arrival = tuple[int, list[Event]]


class Choices(ABC):
    """The answer to one request. `calls` has the choices of each prompt in a row."""

    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, body: GenerationBody, calls: Sequence[Call]) -> None:
        self._calls = calls
        self._stream = body.stream
        self._include_usage = body.stream_options.include_usage
        self._warnings = body.warnings()
        self._ends: dict[int, Done] = {}
        self._head = {
            "id": f"{self.id_prefix}-{secrets.token_hex(12)}",
            "object": self.chunk_object if body.stream else self.whole_object,
            "created": int(time.time()),
            "model": body.model,
            "system_fingerprint": "fp_ollama",
        }

    async def answer(self, service: Service) -> Json | Stream:
        if self._stream:
            return self._streamed(service)
        events: list[list[Event]] = [[] for _ in self._calls]
        async with aclosing(_together(service, self._calls)) as arrivals:
            async for index, batch in arrivals:
                events[index] += batch
        replies = list(map(collect, events))
        ends = [done for _, done in replies]
        return {**self._head, "choices": self._whole(replies), "usage": self._usage(ends), **self._warned(ends)}

    @abstractmethod
    def _whole(self, replies: Sequence[Reply]) -> list[Json]:
        """The `choices` of an answer that is not streamed."""

    @abstractmethod
    def _parts(self, index: int, event: Text | Done) -> list[Json]:
        """The choices that a stream sends for an event, each in a chunk of its own."""

    async def _streamed(self, service: Service) -> Stream:
        async with aclosing(_together(service, self._calls)) as arrivals:
            async for index, batch in arrivals:
                yield [chunk for event in batch for chunk in self._chunks(index, event)]

    def _chunks(self, index: int, event: Event) -> list[Json]:
        assert isinstance(event, Text | Done)
        chunks = [{**self._head, "choices": [part]} for part in self._parts(index, event)]
        if isinstance(event, Done):
            self._ends[index] = event
        if len(self._ends) < len(self._calls):
            return chunks
        ends = [done for _, done in sorted(self._ends.items())]
        chunks[-1] |= self._warned(ends)
        if self._include_usage:
            chunks.append({**self._head, "choices": []})
        # A cut prompt is reported even to a client that did not ask for usage.
        if self._include_usage or any(done.truncated_tokens for done in ends):
            chunks[-1]["usage"] = self._usage(ends)
        return chunks

    def _warned(self, ends: Sequence[Done]) -> Json:
        return warnings_field([*self._warnings, *(warning for done in ends for warning in done.warnings)])

    def _usage(self, ends: Sequence[Done]) -> Json:
        """A prompt counts once, as it was for the choice that had to read the most of it."""
        each = self._calls[-1].choice + 1
        prompts = [min(ends[i : i + each], key=lambda done: done.cached_tokens) for i in range(0, len(ends), each)]
        prompt_tokens = sum(done.prompt_tokens for done in prompts)
        completion_tokens = sum(done.generated_tokens for done in ends)
        cut = sum(done.truncated_tokens for done in prompts)
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
            "prompt_tokens_details": {
                "cached_tokens": sum(done.cached_tokens for done in prompts),
                **({"truncated_tokens": cut} if cut else {}),
            },
            "completion_tokens_details": {"reasoning_tokens": sum(done.thinking_tokens for done in ends)},
        }


def finish_reason(done: Done) -> str:
    return "stop" if done.reason == "stop" else "length"


async def _together(service: Service, calls: Sequence[Call]) -> AsyncGenerator[_Arrival, None]:
    """The events of all calls as they come, with the index of each. A failure, or closing, cancels them all."""
    # What a slow client has yet to read stays with each call, where it is limited.
    arrivals: asyncio.Queue[_Arrival | Exception] = asyncio.Queue(1)
    # More could not advance. They would only fill the queue, each with a copy of the prompt.
    turns = asyncio.Semaphore(settings.num_parallel())

    async def run(index: int, call: Call) -> None:
        try:
            async with turns, aclosing(service.events(call, NOT_FOUND)) as batches:
                async for batch in batches:
                    await arrivals.put((index, batch))
        except Exception as cause:
            await arrivals.put(cause)

    tasks = [asyncio.create_task(run(index, call)) for index, call in enumerate(calls)]
    try:
        unfinished = len(calls)
        while unfinished:
            if isinstance(arrival := await arrivals.get(), Exception):
                raise arrival
            unfinished -= isinstance(arrival[1][-1], Done)
            yield arrival
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
