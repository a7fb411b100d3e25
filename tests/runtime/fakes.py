"""Hosts that do what a prompt or a model's name says, for faults that a real model cannot be made to show."""

import os
import sys
import threading
from pathlib import Path

from ollama_native.errors import InvalidRequestError, ModelFileError
from ollama_native.events import Done, Failed, Text
from ollama_native.request import ModelSpec

DONE = Done("stop", prompt_tokens=1, cached_tokens=0, generated_tokens=1, prompt_ns=1, generate_ns=1)


def spec(name="model", weights=None):
    return ModelSpec(name, (Path(weights or name),))


class PrivateError(InvalidRequestError):
    status_code = 501

    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


class ScriptedModel:
    def __init__(self, spec, options):
        if spec.name == "damaged":
            raise ModelFileError("the file is incomplete")
        if spec.name == "fatal":
            self._crash()
        if spec.name == "marked" and not spec.weights[0].exists():
            raise ModelFileError("the file has gone")
        self._cancelled = threading.Event()
        self._preparing = threading.Event()
        self._released = threading.Event()

    def submit(self, request, sink):
        match request.prompt:
            case "endless":
                sink(Text("started"))
            case "burst":
                for letter in "abc":
                    sink(Text(letter))
            case "slow":
                self._preparing.set()
                self._released.wait()
            case "await slow":
                self._preparing.wait()
                sink(DONE)
            case "release":
                self._released.set()
                sink(DONE)
            case "await cancel":
                self._cancelled.wait()
                sink(DONE)
            case "crash":
                self._crash()
            case "refuse":
                sink(Failed(PrivateError("cannot", "embed")))
            case "bug":
                raise KeyError("oops")
            case "modules":
                sink(Text(" ".join(sys.modules)))
                sink(DONE)
            case words:
                print("noise on standard output", flush=True)
                for word in words.split():
                    sink(Text(word))
                sink(DONE)
        return self._cancelled.set

    def close(self):
        self._released.set()

    def _crash(self):
        print("assertion failed: n_tokens > 0", file=sys.stderr, flush=True)
        os._exit(134)
