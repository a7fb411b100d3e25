import errno
import json
import os
import shutil
from pathlib import Path

import pytest

from ollama_native.errors import Error, InvalidRequestError, NotFoundError
from ollama_native.store import manifest as media
from ollama_native.store.draft import drafting
from ollama_native.store.editing import copy, delete
from ollama_native.store.manifest import Layer, Manifest
from ollama_native.store.names import Name
from ollama_native.store.reporting import silent
from ollama_native.store.store import Store
from tests.store.stores import LIBRARY, blobs, contents, digest_of, write_model

WEIGHTS = Layer(media.MODEL, digest_of(b"w"), 1)


def put(store, name, weights):
    with drafting(store, Name.parse(name), silent) as draft:
        draft.commit(Name.parse(name), [draft.add_bytes(media.MODEL, weights)], {})


def test_a_copy_is_byte_for_byte_whatever_the_layers(store):
    source = write_model(store, f"{LIBRARY}/m/latest", tensor=b"t", hologram=b"h")
    source.write_text(json.dumps(json.loads(source.read_text()) | {"later": 1}, indent=3))
    copy(store, "M", "host.test/me/n:v1")
    assert (store.manifests / "host.test/me/n/v1").read_bytes() == source.read_bytes()


def test_a_copy_replaces_its_destination_and_keeps_its_spelling(store):
    put(store, "a", b"a")
    put(store, "Big", b"b")
    copy(store, "a", "big")
    copy(store, "a", "A")
    assert (sorted(model.name for model in store.list()), blobs(store)) == (["Big:latest", "a:latest"], {b"a"})


@pytest.mark.parametrize(
    ("change", "names", "error", "message"),
    [
        (copy, ["M", "n"], NotFoundError, 'model "M" not found'),
        (copy, ["a b", "n"], InvalidRequestError, 'source "a b" is invalid'),
        (copy, ["m", "../n"], InvalidRequestError, 'destination "../n" is invalid'),
        (delete, ["M"], NotFoundError, "model 'M' not found"),
        (delete, ["m:.."], InvalidRequestError, 'name "m:.." is invalid'),
    ],
)
def test_refusals_are_ollamas_and_create_nothing(store, change, names, error, message):
    with pytest.raises(error) as caught:
        change(store, *names)
    assert (str(caught.value), store.root.exists()) == (message, False)


def test_delete_removes_only_what_no_other_model_names(store):
    write_model(store, f"{LIBRARY}/A/latest", model=b"w", system=b"a", license=b"l")
    write_model(store, f"{LIBRARY}/b/latest", hologram=b"w")
    write_model(store, f"{LIBRARY}/not a name/latest", license=b"l")
    (store.manifests / LIBRARY / "b/.DS_Store").write_bytes(b"\0")
    delete(store, "a")
    assert blobs(store) == {b"w", b"l"}
    assert not (store.manifests / LIBRARY / "A").exists()


def test_files_that_ollama_may_be_writing_are_left_alone(store):
    theirs = {store.blobs / digest_of(b"x").replace(":", "-"), store.blobs / f"{WEIGHTS.file_name}-partial"}
    put(store, "m", b"w")
    for path in theirs:
        path.write_bytes(b"x")
        os.utime(path, (0, 0))
    delete(store, "m")
    assert (set(store.blobs.iterdir()), list(store.manifests.iterdir())) == (theirs, [])


def test_nothing_is_pruned_until_an_unreadable_manifest_has_gone(store):
    put(store, "m", b"w")
    write_model(store, f"{LIBRARY}/cut/latest").write_text("{")
    delete(store, "m")
    assert blobs(store) == {b"w"}
    delete(store, "cut")
    assert blobs(store) == set()


def test_manifests_behind_a_link_count_even_while_it_is_broken(store, tmp_path):
    put(store, "m", b"w")
    copy(store, "m", "n")
    copy(store, "m", "elsewhere/m")
    linked = store.manifests / "registry.ollama.ai/elsewhere"
    linked.rename(tmp_path / "disk")
    linked.symlink_to(tmp_path / "disk")
    delete(store, "m")
    (tmp_path / "disk").rename(tmp_path / "unmounted")
    delete(store, "n")
    (tmp_path / "unmounted").rename(tmp_path / "disk")
    assert store.resolve("elsewhere/m").weights[0].read_bytes() == b"w"
    delete(store, "elsewhere/m")
    assert (blobs(store), linked.is_dir()) == (set(), True)


def test_a_store_with_linked_blobs_works_there_and_spares_their_owner(store, tmp_path):
    put(store, "theirs", b"w")
    borrower = Store(tmp_path / "borrower")
    borrower.root.mkdir()
    borrower.blobs.symlink_to(store.blobs)
    put(borrower, "m", b"w")
    put(borrower, "m", b"other")
    delete(borrower, "m")
    assert (borrower.own.parent, blobs(store)) == (borrower.blobs, {b"w"})


def test_a_linked_blob_loses_only_its_link(store, tmp_path):
    put(store, "m", b"w")
    store.blob_path(WEIGHTS).rename(tmp_path / "mine.gguf")
    store.blob_path(WEIGHTS).symlink_to(tmp_path / "mine.gguf")
    delete(store, "m")
    assert (contents(store), (tmp_path / "mine.gguf").read_bytes()) == ([], b"w")


def test_replacing_a_model_frees_its_blobs_unless_pruning_is_off(store, monkeypatch):
    put(store, "m", b"1")
    put(store, "m", b"2")
    assert blobs(store) == {b"2"}
    monkeypatch.setenv("OLLAMA_NOPRUNE", "1")
    put(store, "m", b"3")
    assert blobs(store) == {b"2", b"3"}


@pytest.mark.parametrize(("rewritten", "left"), [(False, {b"new"}), (True, {b"new", b"w"})])
def test_a_blob_that_is_in_use_on_windows_goes_later_unless_written_again(store, monkeypatch, rewritten, left):
    def unlink(path, missing_ok=False):
        if path == store.blob_path(WEIGHTS):
            raise PermissionError(errno.EACCES, "in use", str(path))
        real(path, missing_ok)

    put(store, "m", b"w")
    real = Path.unlink
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", unlink)
        delete(store, "m")
    assert (store.list(), blobs(store)) == ([], {b"w"})
    if rewritten:
        os.utime(store.blob_path(WEIGHTS), (2**32, 2**32))
    put(store, "n", b"new")
    assert blobs(store) == left


def test_a_kept_blob_comes_back_if_ollama_removes_it(store):
    put(store, "m", b"w")
    with drafting(store, None, silent) as draft:
        assert draft.keep(WEIGHTS)
        assert not draft.keep(Layer(media.MODEL, WEIGHTS.digest, 2))
        store.blob_path(WEIGHTS).unlink()
        draft.commit(Name.parse("n"), [WEIGHTS], {})
    assert store.resolve("n").weights[0].read_bytes() == b"w"


def test_a_blob_is_kept_where_there_are_no_hard_links(store, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "not supported")

    put(store, "m", b"w")
    monkeypatch.setattr(os, "link", refuse)
    with drafting(store, None, silent) as draft:
        assert draft.keep(WEIGHTS)
        delete(store, "m")
        assert blobs(store) == {b"w"}


def test_blobs_reach_a_folder_that_no_rename_can_enter(store, monkeypatch):
    def replace(source, target):
        if Path(target).parent == store.blobs != Path(source).parent:
            raise OSError(errno.EXDEV, "another mount")
        real(source, target)

    real = os.replace
    monkeypatch.setattr(os, "replace", replace)
    put(store, "m", b"w")
    assert (store.resolve("m").weights[0].read_bytes(), len(contents(store))) == (b"w", 3)


def test_a_published_manifest_is_stored_as_it_came_and_mends_a_cut_blob(store):
    put(store, "m", b"weights")
    store.resolve("m").weights[0].write_bytes(b"wei")
    with drafting(store, None, silent) as draft:
        tensor = Layer(media.TENSOR, draft.add_bytes("", b"weights").digest, 7, name="w")
        data = b" " + Manifest(draft.add_bytes(media.CONFIG, b"{}"), (tensor,)).encode()
        draft.publish(Name.parse("n"), data)
    stored, manifest = store.read_manifest(Name.parse("n"))
    assert (stored, manifest.layers, store.resolve("m").weights[0].read_bytes()) == (data, (tensor,), b"weights")


def test_a_publish_that_fails_takes_its_blobs_back(store):
    put(store, "m", b"old")
    (store.manifests / LIBRARY / "blocked").write_bytes(b"")
    before = contents(store)
    with pytest.raises(Error, match="cannot store the model in"):
        put(store, "blocked", b"new")
    with pytest.raises(Error, match="has gone"), drafting(store, None, silent) as draft:
        draft.commit(Name.parse("m"), [draft.add_bytes(media.SYSTEM, b"s"), WEIGHTS], {})
    assert contents(store) == before


def test_an_interrupt_just_after_the_manifest_leaves_a_whole_model(store, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("ollama_native.store.editing.flush_folder", interrupt)
    with pytest.raises(KeyboardInterrupt):
        put(store, "m", b"w")
    assert store.resolve("m").weights[0].read_bytes() == b"w"


def test_a_store_that_cannot_be_written_gives_one_message(store):
    put(store, "m", b"w")
    shutil.rmtree(store.own)
    store.own.write_bytes(b"")
    with pytest.raises(Error, match="cannot delete the model from"):
        delete(store, "m")
    assert store.resolve("m")


def test_a_delete_needs_no_room_on_the_disk(store, monkeypatch):
    def full(path, *arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    write_model(store, f"{LIBRARY}/m/latest", model=b"w")
    monkeypatch.setattr(Path, "mkdir", full)
    delete(store, "m")
    assert contents(store) == []
