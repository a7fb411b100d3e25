"""Finds the blobs that are missing or differ from their digests, and fetches them again."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ollama_native.errors import Error, ModelFileError, NotFoundError
from ollama_native.events import Progress, Report
from ollama_native.store import damage, derived
from ollama_native.store.digests import digests_or_errors
from ollama_native.store.manifest import DIGEST, Layer
from ollama_native.store.names import Name
from ollama_native.store.pulling import mend
from ollama_native.store.reporting import silent
from ollama_native.store.store import Store
from ollama_native.store.workspace import lock


@dataclass(frozen=True)
class Fault:
    path: Path
    """Of a blob or a manifest."""
    problem: str
    """Follows the path in a sentence."""
    models: tuple[Name, ...]
    """All that need the file, whichever were asked about."""
    layer: Layer | None = None
    """`None` unless a model needs it and it can be fetched by its digest."""
    stamp: str = ""
    """Of the blob as it was found."""


@dataclass(frozen=True)
class Findings:
    models: int
    blobs: int
    faults: tuple[Fault, ...]


def verify(store: Store, names: Sequence[str] = (), progress: Report | None = None) -> Findings:
    """Hash the blobs of these models, or all that the store has. Changes no blob and no manifest.

    From then on a pull, create or import that has the right bytes for a damaged blob replaces it.
    """
    chosen = list(dict.fromkeys(map(store.find, names))) or list(store.names())
    needs, faults = _needs(store, chosen)
    paths = list(needs) if names else sorted({*needs, *_stored_blobs(store)})
    stamps = {path: derived.stamp(path) for path in paths}
    problems = _problems(store, stamps, progress or silent)
    # Models may have come and gone while the blobs were hashed.
    with _still(store):
        all_needs, _ = _needs(store, store.names())
        for path in (path for path in paths if derived.stamp(path) == stamps[path]):
            users = all_needs.get(path, {})
            if path not in problems:
                faults += _wrong_sizes(store, {name: layer for name, layer in users.items() if name in chosen})
            elif users or path.exists():
                faults.append(Fault(path, problems[path], tuple(users), next(iter(users.values()), None), stamps[path]))
    return Findings(len(chosen), len(paths), tuple(faults))


def repair(
    store: Store, faults: Sequence[Fault], progress: Report | None = None, *, insecure: bool = False
) -> list[Fault]:
    """Fetch each blob from where a model that needs it is named for, and return the faults that remain.

    No manifest is written, so a model stays the version that it was.
    """
    report = progress or silent

    def remains(fault: Fault) -> bool:
        return derived.stamp(fault.path) == fault.stamp or not (fault.layer and damage.is_sound(store, fault.layer))

    if any(fault.layer and damage.is_sound(store, fault.layer) and remains(fault) for fault in faults):
        # The damage could not be noted, so a fetch would take the blob for whole.
        raise Error(f"cannot write to {store.root}; run as the store's owner, and see that its disk has room")
    for name in dict.fromkeys(name for fault in faults for name in fault.models):
        if layers := [fault.layer for fault in faults if fault.layer and name in fault.models and remains(fault)]:
            try:
                mend(name, layers, store, report, insecure=insecure)
            except Error as error:
                report(Progress(f"fetching the blobs of '{name}' failed: {error}"))
    return list(filter(remains, faults))


def _needs(store: Store, names: Iterable[Name]) -> tuple[dict[Path, dict[Name, Layer]], list[Fault]]:
    """The models that name each blob, and the manifests that cannot be read."""
    needs: dict[Path, dict[Name, Layer]] = {}
    faults = []
    for name in names:
        path = store.manifest_path(name)
        try:
            for layer in store.read_manifest(name)[1].blobs:
                needs.setdefault(store.blob_path(layer), {})[name] = layer
        except NotFoundError:
            if path.is_symlink():
                faults.append(Fault(path, "is a broken link", (name,)))
        except Error as error:
            problem = "is not a manifest" if isinstance(error, ModelFileError) else "cannot be read"
            faults.append(Fault(path, problem, (name,)))
    return needs, faults


def _stored_blobs(store: Store) -> Iterator[Path]:
    """Also those that no model names, since the next pull may rely on them."""
    return (path for path in store.blobs.glob("sha256-*") if DIGEST.fullmatch(path.name))


@contextmanager
def _still(store: Store) -> Iterator[None]:
    """Holds off our writers. A store that none has used, or that cannot be written, is left as it is."""
    with ExitStack() as stack:
        if (store.own / "locks").is_dir():
            with suppress(OSError):
                stack.enter_context(lock(store))
        yield


def _problems(store: Store, stamps: Mapping[Path, str], report: Report) -> dict[Path, str]:
    problems = {path: "is missing" for path in stamps if not path.is_file()}
    for path, found in digests_or_errors(stamps.keys() - problems, "verifying sha256 digests", report).items():
        if found == path.name.lower().replace("-", ":"):
            damage.forget(store, path)
        else:
            problems[path] = "does not match its digest" if isinstance(found, str) else "cannot be read"
            damage.note(store, path, stamps[path])
    return problems


def _wrong_sizes(store: Store, users: Mapping[Name, Layer]) -> Iterator[Fault]:
    """The blob matches its digest, so it is the manifest that is wrong."""
    for name, layer in users.items():
        if not store.has(layer):
            yield Fault(store.manifest_path(name), f"has the wrong size for {layer.digest}", (name,))
