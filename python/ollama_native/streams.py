"""A host's events as a blocking iterator."""

from collections.abc import Generator
from queue import SimpleQueue

from ollama_native.events import Event, Failed, Host, Text
from ollama_native.request import AnyRequest


def events(host: Host, request: AnyRequest) -> Generator[Event, None, None]:
    """Submit `request` at the first `next`. A failure is raised, and closing the iterator cancels the request."""
    queue: SimpleQueue[Event] = SimpleQueue()
    cancel = host.submit(request, queue.put)
    try:
        yield from drain(queue)
    finally:
        cancel()


def drain(queue: "SimpleQueue[Event]") -> Generator[Event, None, None]:
    """One request's events up to its last. A failure is raised."""
    while isinstance(event := queue.get(), Text):
        yield event
    if isinstance(event, Failed):
        raise event.error
    yield event
