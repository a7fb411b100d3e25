"""The engine's thread survives whatever its stepper raises."""

from contextlib import closing
from queue import Queue

import pytest

from ollama_native.engine.loop import Engine, Job, Stepper
from ollama_native.events import Answer
from tests.processes import PATIENCE_S, wait_until


class Panic(BaseException):
    pass


class Faulty(Stepper):
    """Answers each job in one step, and raises once in the method that it is given."""

    def __init__(self, method, error):
        self._faults = {method: error}
        self._jobs = []

    def add(self, job):
        self._enter("add")
        self._jobs.append(job)

    def jobs(self):
        return self._jobs.copy()

    def step(self):
        self._enter("step")
        self._jobs.pop().emit(Answer("done"))

    def tidy(self):
        self._enter("tidy")
        return False

    def _enter(self, method):
        if error := self._faults.pop(method, None):
            raise error


def outcome(engine):
    events = Queue()
    engine.submit(Job(events.put))
    event = events.get(timeout=PATIENCE_S)
    return event.value if isinstance(event, Answer) else str(event.error)


@pytest.mark.parametrize(("method", "error"), [("add", ValueError("oops")), ("step", Panic("oops"))])
def test_a_fault_fails_its_request_and_the_next_is_served(method, error):
    with closing(Engine(Faulty(method, error))) as engine:
        assert [outcome(engine), outcome(engine)] == ["the model failed: oops", "done"]


def test_a_fault_in_tidying_costs_no_request():
    stepper = Faulty("tidy", OSError("oops"))
    with closing(Engine(stepper)) as engine:
        wait_until(lambda: not stepper._faults)
        assert outcome(engine) == "done"
