"""What every route shares: reading the body, writing replies and errors in a dialect, and noticing a client leave."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import dataclass
from itertools import chain
from typing import TypeAlias, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ollama_native.errors import Error, as_error
from ollama_native.server import logs
from ollama_native.server.receiving import Bodies, StalledError
from ollama_native.server.writing import CHUNK_BYTES, chunks, encode, holds_much
from ollama_native.wire.json_input import load_json
from ollama_native.wire.replies import Json

Stream: TypeAlias = AsyncGenerator[list[Json], None]
"""Each list is what was ready at one moment, and goes out in one write."""
Handler: TypeAlias = Callable[..., Awaitable[Json | Stream]]
"""Takes the body, and the parameters of the path as keywords."""
Ending: TypeAlias = Callable[[Json], list[Json]]
"""From the dialect's body for an error, the last chunks of a stream that it has cut short."""

_Parsed = TypeVar("_Parsed")

# Up to here a body is read in about the time that a trip to another thread takes.
_SMALL_BODY_BYTES = 16384
_JSON = "application/json; charset=utf-8"
_LARGE_BODY_BYTES = 2**20
# Large bodies take turns. Side by side they would be no quicker, multiply their memory, and fill the threads on which
# every other request looks its model up.
_LARGE_BODIES = ThreadPoolExecutor(1, "ollama-native-bodies")
_MESSAGE_CHARACTERS = 8000
_log = logging.getLogger(__name__)


class BrokenStreamError(Exception):
    """Raised by a stream that has begun, and whose last words depend on what it has said."""

    def __init__(self, cause: Exception, ending: Ending) -> None:
        self.cause = cause
        self.ending = ending


def json_line(chunk: Json) -> bytes:
    return b"%b\n" % encode(chunk)


def data_event(chunk: Json) -> bytes:
    return b"data: %b\n\n" % encode(chunk)


def named_event(chunk: Json) -> bytes:
    """A server-sent event that is named after the chunk's `type`."""
    return b"event: %b\n%b" % (chunk["type"].encode(), data_event(chunk))


@dataclass(frozen=True)
class Dialect:
    error: Callable[[str, int], Json]
    """The body for a message and a status. In mid-stream it is the last chunk, unless the stream has an `Ending`."""
    stream_type: bytes
    frame: Callable[[Json], bytes]
    finished: bytes = b""

    def refusal(self, cause: Exception) -> Response:
        body, status = self.explain(cause)
        headers = {"connection": "close"} if isinstance(cause, StalledError) else None
        return Response(encode(body), status, headers, media_type=_JSON)

    def explain(self, cause: Exception) -> tuple[Json, int]:
        error = as_error(cause)
        # A message may quote bytes of a path or a name that are not text.
        message = str(error)[:_MESSAGE_CHARACTERS].encode(errors="backslashreplace").decode()
        logs.note(error_status=error.status_code)
        if error.status_code == 500:
            _log.error("%s", message, exc_info=None if isinstance(cause, Error) else cause)
        return self.error(message, error.status_code), error.status_code


OLLAMA = Dialect(lambda message, _: {"error": message}, b"application/x-ndjson", json_line)


class Endpoint:
    def __init__(self, handler: Handler, dialect: Dialect, bodies: Bodies) -> None:
        self._handler = handler
        self._dialect = dialect
        self._bodies = bodies

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with self._bodies.holding(Request(scope, receive)) as body:
                await self._answer_while_wanted(body, scope, receive, send)
        except ClientDisconnect:
            return
        except Error as error:
            await self._dialect.refusal(error)(scope, receive, send)

    async def _answer_while_wanted(self, body: bytes, scope: Scope, receive: Receive, send: Send) -> None:
        work = asyncio.create_task(self._answer(body, scope, receive, send))
        # With the body read, the only message still to come says that the client has gone.
        leaving = asyncio.ensure_future(receive())
        leaving.add_done_callback(lambda _: work.cancel())
        try:
            await asyncio.wait([work])
        finally:
            leaving.cancel()

    async def _answer(self, body: bytes, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            reply = await self._handler(body, **scope["path_params"])
            if not isinstance(reply, dict):
                async with aclosing(reply):
                    # The status waits for the first chunk, so that an early failure gets its own.
                    await self._stream(await anext(reply), reply, send)
                return
            rest = chunks(reply)
            if len(first := next(rest)) >= CHUNK_BYTES:
                await _send_large(first, rest, send)
                return
            response = Response(first, media_type=_JSON) if reply else Response()
        except Exception as cause:
            response = self._dialect.refusal(cause)
        await response(scope, receive, send)

    async def _stream(self, first: list[Json], rest: Stream, send: Send) -> None:
        headers = [(b"content-type", self._dialect.stream_type)]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        try:
            await self._send(first, send)
            async for ready in rest:
                await self._send(ready, send)
            ending = self._dialect.finished
        except BrokenStreamError as broken:
            ending = self._frame(broken.ending(self._dialect.explain(broken.cause)[0]))
        except Exception as cause:
            ending = self._frame([self._dialect.explain(cause)[0]])
        await send({"type": "http.response.body", "body": ending})

    async def _send(self, ready: list[Json], send: Send) -> None:
        # The last chunk of a stream may repeat all of it.
        data = await asyncio.to_thread(self._frame, ready) if ready and holds_much(ready[-1]) else self._frame(ready)
        await send({"type": "http.response.body", "body": data, "more_body": True})

    def _frame(self, ready: list[Json]) -> bytes:
        return b"".join(map(self._dialect.frame, ready))


async def read(
    body: bytes, translate: Callable[[object], _Parsed], unpack: Callable[[bytes], bytes] | None = None
) -> _Parsed:
    """Translate a JSON body, without holding up other streams for long if it is large, as a packed one may be."""
    if len(body) <= _SMALL_BODY_BYTES and not unpack:
        return translate(load_json(body))
    threads = _LARGE_BODIES if unpack or len(body) > _LARGE_BODY_BYTES else None
    parsed = await asyncio.get_running_loop().run_in_executor(
        threads, _outcome, lambda: translate(load_json(unpack(body) if unpack else body))
    )
    if isinstance(parsed, Error):
        raise as_error(parsed)
    return parsed


def _outcome(parse: Callable[[], _Parsed]) -> _Parsed | Error:
    """A refusal is handed over as a copy. Its frames would keep all that was decoded until the next full collection."""
    try:
        return parse()
    except Error as error:
        return as_error(error)


async def _send_large(first: bytes, rest: Iterator[bytes], send: Send) -> None:
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", _JSON.encode())]})
    for chunk in chain([first], rest):
        await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await asyncio.sleep(0)
    await send({"type": "http.response.body"})
