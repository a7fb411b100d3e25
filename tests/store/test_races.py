"""Several real processes on one store."""

import subprocess
import sys
from contextlib import ExitStack

import pytest

from ollama_native.store.archive import export_model
from ollama_native.store.editing import delete
from ollama_native.store.store import Store
from tests.store.registries import home, registry  # noqa: F401
from tests.store.stores import LIBRARY, blobs, contents, write_model

PRELUDE = """
import hashlib, os, sys
from ollama_native.store import draft as drafts, editing, manifest, pruning
from ollama_native.store.draft import drafting
from ollama_native.store.names import Name
from ollama_native.store.reporting import silent
from ollama_native.store.store import Store

store, name = Store(sys.argv[1]), Name.parse(sys.argv[2])

def pause():
    print(flush=True)
    sys.stdin.readline()
"""
BUILD_ON_BASE = """
with drafting(store, name, silent) as draft:
    (layer,) = store.read("base")[1].layers
    assert draft.keep(layer)
    system = draft.add_bytes(manifest.SYSTEM, b"system")
    pause()
    draft.commit(name, [layer, system], {})
"""
REPLACE = """
with drafting(store, name, silent) as draft:
    draft.commit(name, [draft.add_bytes(manifest.MODEL, b"new")], {})
"""
CHURN = """
pause()
for turn in range(25):
    data = b"shared %d" % (turn % 2)
    shared = manifest.Layer(manifest.MODEL, "sha256:" + hashlib.sha256(data).hexdigest(), len(data))
    with drafting(store, name, silent) as draft:
        if not draft.keep(shared):
            draft.add_bytes(manifest.MODEL, data)
        draft.commit(name, [shared, draft.add_bytes(manifest.SYSTEM, b"%d" % os.getpid())], {})
    assert store.resolve(str(name)).weights[0].read_bytes() == data
    editing.copy(store, str(name), "common")
    assert store.read("common")
    editing.delete(store, str(name))
"""
TRAFFIC = """
from ollama_native.store import archive, pulling, verifying
pause()
for turn in range(10):
    if name.model == "pulled":
        pulling.pull("pulled", store)
    else:
        archive.import_model(store, store.root.with_name("m.tar"), str(name))
    assert verifying.verify(store).faults == ()
    assert store.resolve(str(name)).weights[0].read_bytes() == bytes(2 << 20)
    editing.delete(store, str(name))
"""


@pytest.fixture
def start(store):
    """Runs a script up to its `pause()`."""
    with ExitStack() as stack:

        def started(script, name):
            command = [sys.executable, "-c", PRELUDE + script, store.root, name]
            process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            stack.callback(process.kill)
            assert process.stdout.readline()
            return process

        yield started


def test_a_delete_spares_what_another_process_is_building_on(store, start):
    write_model(store, f"{LIBRARY}/base/latest", model=b"w")
    builder = start(BUILD_ON_BASE, "child")
    delete(store, "base")
    assert b"w" in blobs(store)
    builder.stdin.close()
    assert builder.wait() == 0
    assert store.resolve("child").preset.system == "system"


def test_a_killed_process_stores_nothing_and_holds_nothing(store, start):
    write_model(store, f"{LIBRARY}/base/latest", model=b"w")
    builder = start(BUILD_ON_BASE, "child")
    builder.kill()
    builder.wait()
    assert [model.name for model in store.list()] == ["base:latest"]
    delete(store, "base")
    assert contents(store) == []


def test_a_process_that_has_the_weights_open_keeps_them(store, start):
    write_model(store, f"{LIBRARY}/m/latest", model=b"w")
    reader = start("file = store.resolve('m').weights[0].open('rb'); pause(); assert file.read() == b'w'", "m")
    delete(store, "m")
    reader.stdin.close()
    assert reader.wait() == 0


def test_creates_copies_and_deletes_at_once_lose_no_blob_and_leak_none(store, start):
    processes = [start(CHURN, name) for name in ("m:a", "M:b", "other")]
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert [model.name for model in store.list()] == ["common:latest"]
    delete(store, "common")
    assert contents(store) == []


def test_pulls_imports_and_deletes_of_one_blob_at_once_never_show_verify_a_fault(store, start, registry, tmp_path):  # noqa: F811
    registry.add("library/pulled:latest", model=bytes(2 << 20))
    write_model(source := Store(tmp_path / "source"), f"{LIBRARY}/m/latest", model=bytes(2 << 20))
    export_model(source, "m", tmp_path / "m.tar")
    processes = [start(TRAFFIC, name) for name in ("pulled", "one", "another")]
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert contents(store) == []


@pytest.mark.parametrize(
    ("pause_at", "change", "left"),
    [
        ("drafts.put_manifest", REPLACE, {b"old"}),
        ("pruning.prune", REPLACE, {b"new"}),
        ("editing.prune", "editing.copy(store, 'other', 'm')", {b"other"}),
        ("editing.prune", "editing.delete(store, 'm')", set()),
    ],
    ids=["before the manifest", "after the manifest", "copy", "delete"],
)
def test_blobs_that_a_kill_orphaned_go_with_the_next_change(store, start, pause_at, change, left):
    write_model(store, f"{LIBRARY}/m/latest", model=b"old")
    write_model(store, f"{LIBRARY}/other/latest", model=b"other")
    process = start(f"{pause_at} = lambda *_: pause()\n{change}", "m")
    process.kill()
    process.wait()
    delete(store, "other")
    assert blobs(store) == left
