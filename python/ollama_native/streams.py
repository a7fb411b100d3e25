"""A host's events as a blocking iterator."""

from collections.abc import Generator
from queue import SimpleQueue

from ollama_native.events import Cancel, Event, Failed, Host, Sink, Text
from ollama_native.request import AnyRequest, check_size


def submit(host: Host, request: AnyRequest, sink: Sink) -> Cancel:
    """Raises `InvalidRequestError` if the request is past a limit."""
    check_size(request)
    return host.submit(request, sink)


def events(host: Host, request: AnyRequest) -> Generator[Event, None, None]:
    """Submit `request` at the first `next`. A failure is raised, and closing the iterator cancels the request."""
    queue: SimpleQueue[Event] = SimpleQueue()
    cancel = submit(host, request, queue.put)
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
