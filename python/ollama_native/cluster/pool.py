"""The replicas of one model, as a gateway sees them."""

import contextvars
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ray.exceptions import RayActorError, RayError, RayTaskError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError, RayServeException
from ray.serve.handle import DeploymentHandle

from ollama_native import limits
from ollama_native.cluster.affinity import Ticket
from ollama_native.cluster.replica import Batch, Description
from ollama_native.cluster.trail import Trail
from ollama_native.errors import BusyError, ClosedError, Error, WorkerError
from ollama_native.wire.calls import Call

_SURVEY_S = 8
"""Prometheus gives a scrape 10 s by default."""


class LostReplicaError(WorkerError):
    pass


class Pool:
    def __init__(self, name: str, handle: DeploymentHandle[Any]) -> None:
        self.name = name
        self._handle = handle
        self._streaming = handle.options(method_name="events", stream=True)
        self._description: Description | None = None

    async def events(self, call: Call, missing: str) -> AsyncGenerator[Batch | Error, None]:
        """What the replica sends, its refusal included. Only what it cannot tell is raised. Closing cancels the call.

        If the replica dies before it has said anything, the call goes to another. That is tried once, in case the call
        is what killed it.
        """
        trail, may_repeat = Trail.of(call.request), True
        while True:
            ticket = Ticket(trail)
            replies = _send(self._streaming, call, missing, ticket=ticket)
            try:
                with self._explained():
                    async for reply in replies:
                        may_repeat = False
                        yield reply
                return
            except LostReplicaError:
                if not may_repeat:
                    raise
                may_repeat = False
            finally:
                ticket.close()
                _cancel(replies)

    async def ask(self, method: str, *arguments: object) -> Any:
        """Of any one replica."""
        response = _send(self._handle.options(method_name=method), *arguments)
        try:
            with self._explained():
                answer = await response
        finally:
            _cancel(response)
        if isinstance(answer, Error):
            raise answer
        return answer

    async def describe(self) -> Description:
        """Kept, so that listing the models does not start one that has been scaled to zero."""
        if self._description is None:
            self._description = await self.ask("describe")
        return self._description

    async def survey(self, method: str) -> list[Any]:
        """The answers of those replicas that are up. It starts none."""
        with suppress(DeploymentUnavailableError, TimeoutError):
            asking = contextvars.Context().run(self._handle.broadcast, method)
            answers = await asking.results_async(timeout_s=_SURVEY_S, return_exceptions=True)
            return [answer for answer in answers if not isinstance(answer, BaseException)]
        return []

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except BackPressureError:
            # Ollama's words come first, as clients look for them.
            raise BusyError(
                f"server busy, please try again. maximum pending requests exceeded; {limits.QUEUE.advice}"
            ) from None
        except DeploymentUnavailableError:
            raise ClosedError(f"no replica of {self.name} could be started; `serve status` tells why") from None
        except RayActorError:
            raise LostReplicaError(f"the replica of {self.name} that had this request has died; try again") from None
        except RayTaskError as failure:
            raise Error(f"a replica of {self.name} failed: {failure.cause!r}") from failure
        except (RayError, RayServeException) as failure:
            raise Error(f"cannot reach a replica of {self.name}: {failure}") from failure


def _cancel(response: Any) -> None:
    """For a call that reached no replica, Ray raises the reason again, which would take the place of our error."""
    with suppress(RayError, RayServeException):
        response.cancel()


def _send(handle: DeploymentHandle[Any], *arguments: object, **keywords: object) -> Any:
    """In a context of its own. Ray tells waiting calls apart by an id that those of one HTTP request would share."""
    return contextvars.Context().run(handle.remote, *arguments, **keywords)
