"""What a Python program can rely on, a line for each fact."""

import dataclasses
import inspect
import re
import typing

from pydantic import BaseModel

import ollama_native
from ollama_native import cluster

_PROTOCOLS = {"__enter__", "__exit__", "__aenter__", "__aexit__", "__getitem__", "__setitem__", "__contains__"}


def facts():
    yield "python __version__"
    yield from _function("python cluster.app", cluster.app)
    for name in [*ollama_native.__all__, "copy", "list"]:
        value, subject = getattr(ollama_native, name), f"python {name}"
        if inspect.isclass(value) and _is_ours(value):
            yield from _class(subject, value)
        elif inspect.isroutine(value):
            yield from _function(subject, value)
        else:
            yield subject


def _function(subject, function):
    yield subject
    if inspect.iscoroutinefunction(function):
        yield f"{subject}: awaited"
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, each in enumerate(parameters, start=1):
        if each.kind is each.VAR_POSITIONAL:
            yield f"{subject}: more arguments"
        elif each.kind is each.VAR_KEYWORD:
            yield f"{subject}: more keywords"
            # These are in no signature.
            if listed := re.search(r"Besides Ollama's options it takes (.*?)\.\s", function.__doc__ or "", re.DOTALL):
                yield from (f"{subject}: keyword {name} = None" for name in re.findall(r"`(\w+)`", listed[1]))
        else:
            kind = "keyword" if each.kind is each.KEYWORD_ONLY else f"argument {place}"
            name = "" if each.kind is each.POSITIONAL_ONLY else f" {each.name}"
            yield f"{subject}: {kind}{name}" + ("" if each.default is each.empty else f" = {each.default!r}")


def _class(subject, kind):
    yield subject
    if issubclass(kind, Exception):
        yield from (f"{subject}: is {base.__name__}" for base in kind.__mro__[1:-2])
        yield f"{subject}: status {kind.status_code}"
    if issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            default = "" if field.is_required() else f" = {field.get_default(call_default_factory=True)!r}"
            yield f"{subject}: field {name}{f' or {field.alias}' if field.alias else ''}{default}"
            yield from _held(f"{subject}.{name}", field.annotation)
    elif dataclasses.is_dataclass(kind):
        for name, annotation in typing.get_type_hints(kind).items():
            yield f"{subject}: attribute {name}"
            yield from _held(f"{subject}.{name}", annotation, within=kind)
    elif inspect.isfunction(kind.__init__):
        yield from _function(subject, kind.__init__)
    members = {name: value for base in kind.__mro__[::-1] if _is_ours(base) for name, value in vars(base).items()}
    for name, value in members.items():
        if name.startswith("_") and name not in _PROTOCOLS:
            continue
        if isinstance(value, property):
            yield f"{subject}: attribute {name}"
        elif inspect.isclass(value):
            yield from _class(f"{subject}.{name}", value)
        elif name in _PROTOCOLS:
            yield f"{subject}: has {name}"
        elif inspect.isroutine(value):
            yield from _function(f"{subject}.{name}", getattr(kind, name))


def _held(subject, annotation, within=None):
    """A field may hold a class that has no public name. Its members are public all the same."""
    for part in typing.get_args(annotation):
        yield from _held(subject, part, within)
    if not inspect.isclass(annotation) or not _is_ours(annotation) or annotation is within:
        return
    outermost = annotation.__qualname__.partition(".")[0]
    if getattr(getattr(ollama_native, outermost, None), "__module__", None) != annotation.__module__:
        yield from _class(subject, annotation)


def _is_ours(kind):
    return kind.__module__.startswith("ollama_native.")
