import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from ollama_native.errors import InvalidRequestError
from ollama_native.store import manifest as media
from ollama_native.store.draft import drafting
from ollama_native.store.editing import delete
from ollama_native.store.manifest import Layer
from ollama_native.store.names import Name
from ollama_native.store.reporting import silent
from ollama_native.store.uploads import Upload, has_blob
from tests.store.stores import LIBRARY, blobs, contents, digest_of, write_model

DIGEST = digest_of(b"weights")
LAYER = Layer(media.MODEL, DIGEST, 7)


def send(store, digest=DIGEST):
    with Upload(store, digest) as upload:
        upload.write(b"wei")
        upload.write(b"ghts")
        upload.finish()


def create(store, layer=LAYER, meanwhile=lambda: None):
    with drafting(store, None, silent) as draft:
        assert draft.keep(layer)
        meanwhile()
        draft.commit(Name.parse("made"), [layer], {})


def date_reservation(store, when):
    (note,) = store.own.glob("reserved/*")
    os.utime(note, (when, when))


@pytest.mark.parametrize("digest", [DIGEST, f"sha256-{DIGEST[7:].upper()}"])
def test_an_upload_becomes_a_blob(store, digest):
    assert (has_blob(store, digest), store.root.exists()) == (False, False)
    send(store, digest)
    assert (has_blob(store, digest), contents(store)) == (True, [f"blobs/{LAYER.file_name}"])


@pytest.mark.parametrize("digest", ["", "sha256:abc", "../x", DIGEST + "\n", "md5" + DIGEST[6:]])
@pytest.mark.parametrize("use", [has_blob, Upload])
def test_a_malformed_digest_is_refused(store, use, digest):
    with pytest.raises(InvalidRequestError, match=r"^invalid digest format$"):
        use(store, digest)


def test_a_wrong_or_unfinished_upload_leaves_nothing(store):
    with pytest.raises(InvalidRequestError, match=f'^digest mismatch, expected "{digest_of(b"")}", got "{DIGEST}"$'):
        send(store, digest_of(b""))
    with Upload(store, DIGEST) as upload:
        upload.write(b"weights")
    assert contents(store) == []


def test_an_upload_may_change_threads(store):
    with ThreadPoolExecutor(1) as pool:
        upload = pool.submit(Upload(store, DIGEST).__enter__).result()
        upload.write(b"weights")
        upload.finish()
        upload.__exit__()
    assert contents(store) == [f"blobs/{LAYER.file_name}"]


def test_an_upload_mends_a_cut_blob_and_leaves_a_whole_one_alone(store):
    send(store)
    store.blob_path(LAYER).write_bytes(b"wei")
    send(store)
    os.utime(store.blob_path(LAYER), (0, 0))
    send(store)
    assert (blobs(store), store.blob_path(LAYER).stat().st_mtime) == ({b"weights"}, 0)


@pytest.mark.parametrize("announce", [send, lambda store: has_blob(store, DIGEST)])
def test_a_blob_outlives_its_model_until_the_coming_create(store, announce):
    write_model(store, f"{LIBRARY}/m/latest", model=b"weights")
    announce(store)
    delete(store, "m")
    create(store)
    delete(store, "made")
    assert blobs(store) == set()


def test_a_create_does_not_end_the_reservation_of_another_client(store):
    send(store)
    create(store, replace(LAYER, parent="base:latest"))
    delete(store, "made")
    create(store, meanwhile=lambda: date_reservation(store, 2**32))
    delete(store, "made")
    assert blobs(store) == {b"weights"}


def test_an_upload_that_no_create_uses_goes_after_an_hour(store):
    send(store)
    os.utime(store.blob_path(LAYER), (0, 0))
    date_reservation(store, 1)
    write_model(store, f"{LIBRARY}/m/latest")
    delete(store, "m")
    assert (contents(store), list(store.own.glob("reserved/*"))) == ([], [])


def test_a_store_that_cannot_be_written_still_has_its_blobs(store):
    write_model(store, f"{LIBRARY}/m/latest", model=b"weights")
    store.own.write_bytes(b"")
    assert has_blob(store, DIGEST)
