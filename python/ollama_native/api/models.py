"""The routes that tell of the stored and loaded models, and those that change the store in one short step."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from ollama_native import __version__, options
from ollama_native.errors import Error, InvalidRequestError, NotFoundError
from ollama_native.store.store import Store
from ollama_native.wire.hosted import local_name
from ollama_native.wire.keep_alive import LONGEST_S
from ollama_native.wire.replies import Json

if TYPE_CHECKING:
    from ollama_native.runtime.leases import Resident, Runtime

# Clients compare this with Ollama's releases to decide whether they can work with the server.
_OLLAMA_VERSION = "0.33.0"


def version(store: Store, body: Json) -> Json:
    return {"version": _OLLAMA_VERSION, "native_version": __version__}


def status(store: Store, body: Json) -> Json:
    return {"cloud": {"disabled": True, "source": "ollama-native"}}


def tags(store: Store, body: Json) -> Json:
    return {"models": [model.as_json() for model in store.list()]}


def ps(store: Store, residents: Iterable[Resident]) -> Json:
    return {"models": [_resident_json(store, resident) for resident in residents]}


def show(store: Store, body: Json) -> Json:
    from ollama_native.store import showing
    from ollama_native.wire.store_bodies import ShowBody

    asked = ShowBody.parse(body)
    name = stored_name(store, asked.subject())
    return showing.show(store, name, verbose=asked.verbose, system=asked.system, options=options.check(asked.options))


def copy(store: Store, body: Json) -> Json:
    from ollama_native.store import editing
    from ollama_native.wire.store_bodies import CopyBody

    asked = CopyBody.parse(body)
    editing.copy(store, asked.source, asked.destination)
    return {}


def delete(store: Store, body: Json, runtime: Runtime[Any] | None = None) -> Json:
    """Also unloads the model, unless it was last asked for by another name that shares its weights.

    A cloud name is not refused here, as Ollama stores a stub for each.
    """
    from ollama_native.store import editing
    from ollama_native.wire.store_bodies import NamedBody

    name = NamedBody.parse(body).subject()
    if runtime and (spelling := _spelling(store, name)):
        # First, because Windows cannot remove a file that is mapped.
        runtime.unload(spelling)
    editing.delete(store, name)
    return {}


def stored_name(store: Store, name: str) -> str:
    """The model that a request means. A `:local` only rules out the cloud, unless a stored model has that tag."""
    local = local_name(name)
    return name if local == name else _spelling(store, name) or local


def _spelling(store: Store, name: str) -> str | None:
    """As the store lists the model, if it has it."""
    try:
        return str(store.find(name))
    except (InvalidRequestError, NotFoundError):
        return None


def _resident_json(store: Store, resident: Resident) -> Json:
    name = resident.spec.name
    digest, details = "", {"format": "gguf"}
    # It may be a file that is in no store, or have been removed or replaced since it was loaded.
    with suppress(Error):
        if store.resolve(name).weights == resident.spec.weights:
            stored = store.describe(name)
            digest, details = stored.digest, stored.details
    expiry = datetime.now().astimezone() + timedelta(seconds=min(resident.expires_in_s, LONGEST_S))
    return {
        "name": name,
        "model": name,
        "size": resident.size_bytes,
        "digest": digest,
        "details": details,
        "expires_at": expiry.isoformat(),
        "size_vram": resident.vram_bytes,
        "context_length": resident.num_ctx,
    }
