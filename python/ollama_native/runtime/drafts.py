"""Finds the draft model that a model's options name."""

from collections.abc import Callable
from dataclasses import replace

from ollama_native.errors import Error
from ollama_native.options import LoadOptions
from ollama_native.request import ModelSpec


def with_draft(spec: ModelSpec, options: LoadOptions, find: Callable[[str], ModelSpec]) -> ModelSpec:
    """`find` decides what a name may be. Loading opens only what it returns, never what the option names."""
    if not options.draft_model:
        return spec
    try:
        return replace(spec, draft=find(options.draft_model))
    except Error as error:
        raise type(error)(f'option "draft_model": {error}') from None
