"""Starts workers on the scripted model, and asks them."""

import os
from queue import Queue

import pytest

from ollama_native.estimate import Estimate
from ollama_native.options import LoadOptions
from ollama_native.request import Request
from ollama_native.runtime.channel import is_last
from ollama_native.runtime.worker import Worker
from tests.processes import PATIENCE_S
from tests.runtime.fakes import ScriptedModel, spec

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork or process groups")

PARENT = """
import os, sys
from ollama_native.options import LoadOptions
from ollama_native.runtime.worker import Worker
from tests.runtime.fakes import ScriptedModel, spec
worker = Worker(spec(), LoadOptions(), load=ScriptedModel)
"""


def start(name="model", weights=None, make_room=Estimate.check, **arguments):
    return Worker(spec(name, weights), LoadOptions(), make_room, load=ScriptedModel, **arguments)


def submit(worker, prompt, **arguments):
    events = Queue()
    cancel = worker.submit(Request(prompt), events.put, **arguments)
    return events, cancel


def finish(events):
    taken = [events.get(timeout=PATIENCE_S)]
    while not is_last(taken[-1]):
        taken.append(events.get(timeout=PATIENCE_S))
    return taken


def ask(worker, prompt, **arguments):
    return finish(submit(worker, prompt, **arguments)[0])
