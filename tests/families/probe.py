"""Sends requests through a real `LoadedModel`, and keeps what its engine did: the steps, and every row of logits."""

import os
import threading
from contextlib import ExitStack
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import NamedTuple
from unittest import mock

import numpy as np

from ollama_native.chat.prompt import PromptBuilder
from ollama_native.engine.generation import Generation
from ollama_native.engine.generator import Generator
from ollama_native.engine.loop import Engine
from ollama_native.engine.scheduler import Scheduler
from ollama_native.events import Done, Failed, Text
from ollama_native.model import LoadedModel
from ollama_native.options import LoadOptions
from ollama_native.request import Request

PATIENCE_S = 120


class Sample(NamedTuple):
    tokens: list[int]
    """All that the model had before it. The rows of images are negative."""
    logits: np.ndarray


class Run(NamedTuple):
    step: int
    cells: range
    draft: list[int]


@dataclass
class Reply:
    request: Request
    prompt: list[int]
    """Before any of it was cut to fit."""
    samples: list[Sample] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    done: Done | None = None

    @property
    def steps(self):
        return {run.step for run in self.runs}


class Probe:
    def __init__(self, spec, **options):
        # A split cache would read the tests' short prefixes again.
        copies_any = mock.patch("ollama_native.model.least_copied_tokens", return_value=0)
        with mock.patch.dict(os.environ, OLLAMA_NUM_PARALLEL="4"), copies_any:
            self.model = LoadedModel(spec, LoadOptions(**{"num_ctx": 256, "num_thread": 1} | options))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.model.close()

    def ask(self, *requests) -> list[Reply]:
        """The engine takes no step until it has them all."""
        prompts, replies, steps, ends, submitted = [], {}, [], [], threading.Event()

        def build(original, *arguments, **named):
            prompt = original(*arguments, **named)
            prompts.append(list(prompt.tokens))
            return prompt

        def submit(original, engine, job):
            replies[job.task.sequence] = Reply(requests[len(replies)], prompts[-1])
            return original(engine, job)

        def step(original, generator):
            return original(generator) if submitted.is_set() else submitted.wait()

        def commit(original, scheduler, runs):
            for run in runs:
                cells = range(start := len(run.slot.tokens), start + len(run.tokens))
                replies[run.sequence].runs.append(Run(len(steps), cells, list(run.draft)))
            steps.append(runs)
            return original(scheduler, runs)

        def sample(original, job, context, row, *drawn):
            sequence = job.task.sequence
            replies[sequence].samples.append(Sample(list(sequence.tokens), context.logits(row).copy()))
            return original(job, context, row, *drawn)

        with ExitStack() as stack:
            spies = {PromptBuilder: build, Engine: submit, Generator: step, Scheduler: commit, Generation: sample}
            for owner, spy in spies.items():
                stack.enter_context(_spying(owner, spy))
            try:
                for request in requests:
                    ends.append(end := SimpleQueue())
                    self.model.submit(request, lambda event, end=end: isinstance(event, Text) or end.put(event))
            finally:
                submitted.set()
            events = [end.get(timeout=PATIENCE_S) for end in ends]
        for event in events:
            if isinstance(event, Failed):
                raise event.error
        for reply, event in zip(replies.values(), events, strict=True):
            reply.done = event
        return list(replies.values())


def _spying(owner, spy):
    """The method that has the name of `spy` goes through it."""
    original = getattr(owner, spy.__name__)
    return mock.patch.object(owner, spy.__name__, lambda *arguments, **named: spy(original, *arguments, **named))
