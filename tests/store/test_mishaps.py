"""A kill or a full disk at one step after another of each operation on the store."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ollama_native.errors import NotFoundError
from ollama_native.store import archive, editing
from ollama_native.store.registry import download, downloads
from ollama_native.store.store import Store
from tests.formats.ggufs import write_gguf
from tests.store.mishaps import OPERATIONS, PIECE_BYTES
from tests.store.registries import home, registry  # noqa: F401
from tests.store.stores import LIBRARY, digest_of, write_model

EVERY_STEP = pytest.param(1, marks=pytest.mark.exhaustive)


@pytest.fixture(scope="module")
def forker():
    command = [sys.executable, "-m", "tests.store.mishaps"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes) as process:
        yield process


class Trial:
    """Stores that start alike: `m` shares its licence with `other`, and most operations change `m`."""

    def __init__(self, forker, folder, registry, hub):  # noqa: F811
        self._forker, self._folder, self._registry = forker, folder, registry
        self._numbers = itertools.count()
        self._old, new = (write_gguf(folder / f"{n}.gguf", words=len(n) * 1000)[0].read_bytes() for n in ("o", "new"))
        assert len(new) > 2 * PIECE_BYTES
        registry.add("library/m:latest", model=new, license=b"shared", system=b"pulled")
        registry.keep("library/m", self._old)
        (hub.root / "owner/name").mkdir(parents=True)
        (hub.root / "owner/name/model-F16.gguf").write_bytes(new)
        write_model(source := Store(folder / "source"), f"{LIBRARY}/new/latest", model=new, license=b"shared")
        archive.export_model(source, "new", folder / "new.tar")

    def new_store(self, operation):
        store = Store(self._folder / f"store-{next(self._numbers)}")
        write_model(store, f"{LIBRARY}/m/latest", model=self._old, license=b"shared", system=b"old")
        write_model(store, f"{LIBRARY}/other/latest", model=b"other", license=b"shared")
        if operation == "repair":
            (store.blobs / digest_of(self._old).replace(":", "-")).write_bytes(self._old[::-1])
        return store

    def run(self, operation, store):
        OPERATIONS[operation](store, self._folder)

    def outcomes(self, operation, kind, stride):
        """Yields each store after its mishap, until the operation ends before that comes."""
        names = "HF_ENDPOINT", "HF_TOKEN", "no_proxy", "HOME", "OLLAMA_NATIVE_REGISTRY"
        order = {"operation": operation, "files": str(self._folder), "kind": kind}
        order["environment"] = {name: os.environ[name] for name in names}
        for step in itertools.count(0, stride):
            store = self.new_store(operation)
            print(json.dumps({**order, "root": str(store.root), "step": step}), file=self._forker.stdin, flush=True)
            outcome = json.loads(self._forker.stdout.readline())
            if not outcome.pop("has_come"):
                assert outcome == {}
                return
            print(operation, "at step", step, outcome)
            yield store, outcome
            shutil.rmtree(store.root)


@pytest.fixture
def trial(forker, tmp_path, registry, hub, monkeypatch):  # noqa: F811
    monkeypatch.setattr(download, "PIECE_BYTES", PIECE_BYTES)
    monkeypatch.setattr(downloads, "RESUMABLE_BYTES", PIECE_BYTES)
    return Trial(forker, tmp_path, registry, hub)


def models(store):
    """What each manifest names, and the digests of what is there in fact. Read as Ollama does, without our code."""
    found = {}
    for path in store.manifests.glob("*/*/*/*"):
        manifest = json.loads(path.read_bytes())
        digests = [blob["digest"] for blob in (manifest["config"], *manifest["layers"])]
        found[path.relative_to(store.manifests)] = [
            (digest, digest_of((store.blobs / digest.replace(":", "-")).read_bytes())) for digest in digests
        ]
    return found


def litter(store):
    """Whatever takes room and is no part of a model, apart from what is known about blobs."""
    needed = {store.blobs / digest.replace(":", "-") for blobs in models(store).values() for digest, _ in blobs}
    needed |= {
        *store.manifests.glob("*/*/*/*"),
        *store.own.glob("derived/*.json"),
        *store.own.glob("derived/*.damaged"),
    }
    return sorted(
        path for path in store.root.rglob("*") if path.is_file() and path.stat().st_size and path not in needed
    )


def useless(store):
    """What was downloaded or uploaded is kept for the next try."""
    reserved = {path.name for path in store.own.glob("reserved/*")}
    return [path for path in litter(store) if store.own / "partial" not in path.parents and path.name not in reserved]


def expected(trial, operation):
    store = trial.new_store(operation)
    before = models(store)
    trial.run(operation, store)
    after = models(store)
    assert after != before
    assert all(named == there for blobs in after.values() for named, there in blobs)
    return before, after


def repeat(trial, operation, store):
    try:
        trial.run(operation, store)
    except NotFoundError:
        assert operation == "delete"


@pytest.mark.parametrize("stride", [3, EVERY_STEP])
def test_a_kill_leaves_each_model_as_it_was_or_as_it_was_to_be(trial, stride):
    kills = 0
    for operation in OPERATIONS:
        before, after = expected(trial, operation)
        for store, outcome in trial.outcomes(operation, "kill", stride):
            kills += 1
            assert outcome == {"status": -signal.SIGKILL}
            assert models(store) in (before, after)
            assert len(store.list()) == len(models(store))
            # Any change tidies up, also one that has nothing to do with the killed one.
            shutil.copytree(store.root, (untouched := Store(store.root.with_name("untouched"))).root)
            editing.delete(untouched, "other")
            assert useless(untouched) == []
            shutil.rmtree(untouched.root)
            repeat(trial, operation, store)
            assert models(store) == after
            editing.delete(store, "other")
            assert litter(store) == []
    print(kills, "kills")
    assert kills >= 100


@pytest.mark.parametrize("stride", [9, EVERY_STEP])
@pytest.mark.parametrize("kind", ["no blocks", "no inodes"])
def test_a_full_disk_is_named_and_costs_nothing(trial, kind, stride):
    refusals = 0
    for operation in OPERATIONS:
        before, after = expected(trial, operation)
        for store, outcome in trial.outcomes(operation, kind, stride):
            if outcome:
                refusals += 1
                assert operation != "delete"
                assert outcome["is_ours"]
                assert "not enough disk space" in outcome["error"]
            assert models(store) == (before if outcome else after)
            assert useless(store) == []
            repeat(trial, operation, store)
            assert models(store) == after
            assert litter(store) == []
    print(refusals, "refusals")
    assert refusals >= 5
