"""Runs many lines at once, so that the engine batches them, and hands on their results in order."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator

import httpx

from ollama_native.cli.batch.lines import Line, route_for
from ollama_native.cli.batch.results import Result
from ollama_native.client.transport import AsyncTransport, Json
from ollama_native.errors import Error, WorkerError, as_error

# The others go on while the oldest line is slow, until this much waits behind it.
_LINES_A_PLACE = 16
_HELD_BYTES = 64 * 2**20
# The server is busy or restarting, or a proxy says so.
_PASSING = (429, 502, 503, 504)
_PAUSES_S = (0.5, 1, 2, 4, 8, 16)


class Runner:
    """What is the fault of a line becomes its result. What is not is raised, so that a later run tries it again."""

    def __init__(self, transport: AsyncTransport, model: str, parallel: int, *, is_remote: bool) -> None:
        self._transport = transport
        self._model = model
        self._is_remote = is_remote
        self._places = asyncio.Semaphore(parallel)
        self._most_lines = parallel * _LINES_A_PLACE
        self._window: deque[tuple[Line, asyncio.Task[Result]]] = deque()
        self._held_bytes = 0

    async def run(self, lines: Iterator[Line], deliver: Callable[[Result], None]) -> None:
        try:
            for line in lines:
                self._window.append((line, asyncio.create_task(self._answer_in_turn(line))))
                self._held_bytes += len(line.text or b"")
                while len(self._window) >= self._most_lines or (self._window and self._held_bytes > _HELD_BYTES):
                    deliver(await self._oldest())
            while self._window:
                deliver(await self._oldest())
        finally:
            tasks = [task for _, task in self._window]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _oldest(self) -> Result:
        line, task = self._window[0]
        # Awaiting a finished task does not yield, and a run of those would keep new lines from starting.
        await asyncio.sleep(0)
        result = await task
        self._held_bytes -= len(line.text or b"") + len(result.record)
        if result.error and result.error.status_code == WorkerError.status_code:
            # A crash fails all that were running. Alone, only the line that caused it fails again.
            await asyncio.wait([task for _, task in self._window], return_when=asyncio.FIRST_EXCEPTION)
            result = await self._answer(line)
        self._window.popleft()
        return result

    async def _answer_in_turn(self, line: Line) -> Result:
        async with self._places:
            result = await self._answer(line)
        self._held_bytes += len(result.record)
        return result

    async def _answer(self, line: Line) -> Result:
        label = None
        try:
            body = line.decode()
            label = body.pop("id", None)
            body["model"] = body.get("model") or self._model
            route = route_for(body)
        except Error as error:
            return Result.of(line, label, as_error(error))
        for pause_s in _PAUSES_S:
            try:
                return Result.of(line, label, await self._ask(route, body))
            except (Error, ConnectionError) as error:
                if getattr(error, "status_code", None) == httpx.codes.UNAUTHORIZED:
                    raise
            await asyncio.sleep(pause_s)
        return Result.of(line, label, await self._ask(route, body))

    async def _ask(self, route: str, body: Json) -> Json | Error:
        try:
            return await self._transport.call(route, body)
        except Error as error:
            # In this process, 401 and 502 come from the registry of the line's own model.
            stops = (httpx.codes.UNAUTHORIZED, *_PASSING) if self._is_remote else (httpx.codes.SERVICE_UNAVAILABLE,)
            if error.status_code in stops:
                raise
            return error.with_traceback(None)
        except (ConnectionError, httpx.HTTPError) as cause:
            raise ConnectionError(str(cause)) from None
        except Exception as cause:  # A server would answer 500, and go on.
            return as_error(cause)
