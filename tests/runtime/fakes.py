"""Hosts that do what a prompt or a model's name says, for faults that a real model cannot be made to show."""

import ctypes
import os
import sys
import threading
from pathlib import Path

from ollama_native.errors import InvalidRequestError, ModelFileError
from ollama_native.estimate import CPU, Estimate, Need, Window
from ollama_native.events import Done, Failed, Text
from ollama_native.request import ModelSpec

DONE = Done("stop", prompt_tokens=1, cached_tokens=0, generated_tokens=1, prompt_ns=1, generate_ns=1)


def spec(name="model", weights=None, **fields):
    return ModelSpec(name, (Path(weights or name),), **fields)


def estimate(name, needs, free, num_ctx=0, **fields):
    """`needs` are bytes of weights by device. The model was trained on 8,192 tokens."""
    window = Window(default_tokens=4096, trained_tokens=8192)
    sizes = {device: Need(weights=needs.get(device, 0)) for device in free}
    return Estimate(name, window, window.tokens(num_ctx), sizes, free, **fields)


class PrivateError(InvalidRequestError):
    status_code = 501

    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


class ScriptedModel:
    def __init__(self, spec, options, make_room):
        if spec.name == "damaged":
            raise ModelFileError("the file is incomplete")
        if spec.name == "fatal":
            self._crash()
        if spec.name == "marked" and not spec.weights[0].exists():
            raise ModelFileError("the file has gone")
        make_room(estimate(spec.name, {CPU: 2 if spec.name == "vast" else 1}, {CPU: 1}))
        if spec.name == "stalled":
            threading.Event().wait()
        self._cancelled = threading.Event()
        self._preparing = threading.Event()
        self._released = threading.Event()
        self._queued = threading.Event()
        self._busy = False
        self._mark = lambda: None

    def progress_mark(self):
        return self._mark()

    def submit(self, request, sink, on_start=None):
        if request.prompt == "in turn" and self._busy:
            self._queued.set()
            return self._cancelled.set
        on_start()
        match request.prompt.rstrip():
            case "endless":
                self._busy = True
                sink(Text("started"))
            case "await queued":
                self._queued.wait()
                sink(DONE)
            case "stuck step":
                self._mark = lambda: 1
            case "long step":
                marks = iter(range(30))
                self._mark = lambda: next(marks, None) or threading.Thread(target=sink, args=[DONE]).start()
                next(marks)
            case "hold the GIL":
                sink(Text("started"))
                ctypes.PyDLL(None).sleep(600)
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
