"""The routes that take long and report progress. Only the process that runs a job imports the code for it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ollama_native.api.models import stored_name
from ollama_native.errors import InvalidRequestError
from ollama_native.store.names import Name
from ollama_native.wire.hosted import local_name, not_ours

if TYPE_CHECKING:
    from ollama_native.events import Report
    from ollama_native.runtime.jobs import Job
    from ollama_native.store.recipe import Recipe
    from ollama_native.store.store import Store
    from ollama_native.wire.replies import Json
    from ollama_native.wire.store_bodies import CreateBody


def pull(body: Json) -> Job:
    from ollama_native.wire.store_bodies import TransferBody

    asked = TransferBody.parse(body)
    return partial(_pull, _checked(local_name(asked.subject())), asked.insecure)


def push(body: Json) -> Job:
    from ollama_native.wire.store_bodies import TransferBody

    asked = TransferBody.parse(body)
    return partial(_push, _checked(asked.subject()), asked.insecure)


def create(body: Json) -> Job:
    from ollama_native.wire.store_bodies import CreateBody

    asked = CreateBody.parse(body)
    return partial(_create, _checked(asked.subject()), _recipe(asked))


def _recipe(asked: CreateBody) -> Recipe:
    from ollama_native.store.recipe import Recipe

    if asked.remote_host:
        raise not_ours("a model with a remote_host")
    if asked.source and not Name.match(local_name(asked.source)):
        raise InvalidRequestError(
            f"from: invalid model name {asked.source!r:.120}; send a file to /api/blobs and list it in files"
        )
    return Recipe(
        source=asked.source,
        files=asked.files,
        adapters=asked.adapters,
        draft_files=asked.draft_files,
        template=asked.template or ("" if "template" in asked.without else None),
        system=asked.system or ("" if "system" in asked.without else None),
        licenses=tuple(filter(None, asked.license)),
        parameters=asked.parameters,
        messages=tuple(message.translate(f"messages[{i}]") for i, message in enumerate(asked.messages)),
        renderer=asked.renderer,
        parser=asked.parser,
        requires=asked.requires,
        quantize=asked.quantize or asked.quantization or None,
        draft_quantize=asked.draft_quantize or None,
        info=asked.info,
    )


def _checked(name: str) -> str:
    Name.parse(name)
    return name


def _pull(name: str, insecure: bool, store: Store, report: Report) -> None:
    from ollama_native.store import pulling

    pulling.pull(name, store, report, insecure=insecure)


def _push(name: str, insecure: bool, store: Store, report: Report) -> None:
    from ollama_native.store import pushing

    pushing.push(name, store, report, insecure=insecure)


def _create(name: str, recipe: Recipe, store: Store, report: Report) -> None:
    from ollama_native.store import creating

    creating.create_from(name, replace(recipe, source=stored_name(store, recipe.source)), store, report)
