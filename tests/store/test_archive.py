import gzip
import io
import json
import os
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from ollama_native.errors import Error, InvalidRequestError, ModelFileError, NotFoundError
from ollama_native.store.archive import export_model, import_model
from ollama_native.store.store import Store
from tests.store.stores import blobs, contents, digest_of, write_model

NAME = "me/Mario:v1"
WEIGHTS = bytes(range(256)) * 5000
WEIGHTS_MEMBER = f"blobs/sha256/{digest_of(WEIGHTS)[7:]}"


@pytest.fixture
def source(tmp_path):
    source = Store(tmp_path / "source")
    layers = {"model": WEIGHTS, "system": b"same", "license": b"same", "hologram": b""}
    write_model(source, "registry.ollama.ai/me/Mario/v1", **layers)
    return source


@pytest.fixture
def archive(source, tmp_path):
    export_model(source, NAME.lower(), tmp_path / "m.tar")
    return tmp_path / "m.tar"


def members_of(archive):
    with tarfile.open(archive) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def pack(archive, members):
    with tarfile.open(archive, "w") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def edit_index(archive, old, new):
    members = members_of(archive)
    pack(archive, members | {"index.json": members["index.json"].replace(old, new)})


def test_a_model_arrives_byte_for_byte(source, store, archive, tmp_path):
    steps = []
    assert import_model(store, archive, progress=steps.append) == NAME
    assert (contents(store), blobs(store)) == (contents(source), blobs(source))
    assert store.describe(NAME).digest == source.describe(NAME).digest
    assert (digest_of(WEIGHTS), len(WEIGHTS)) in [(step.digest, step.completed) for step in steps]
    assert steps[-1].status == "success"
    export_model(store, NAME, tmp_path / "again.tar")
    assert (tmp_path / "again.tar").read_bytes() == archive.read_bytes()


def test_the_archive_is_an_oci_layout(source, archive):
    members = members_of(archive)
    assert json.loads(members.pop("oci-layout")) == {"imageLayoutVersion": "1.0.0"}
    (entry,) = json.loads(members.pop("index.json"))["manifests"]
    assert entry["digest"] == f"sha256:{source.describe(NAME).digest}"
    assert list(members) == [f"blobs/sha256/{digest_of(content)[7:]}" for content in members.values()]


def test_another_name_shares_the_stored_blobs(source, archive):
    weights = source.resolve(NAME).weights[0]
    os.utime(weights, (0, 0))
    assert import_model(source, archive, "ME/mario:v2") == "me/Mario:v2"
    assert (source.resolve("me/mario:v2").weights, weights.stat().st_mtime) == ((weights,), 0)


def test_an_archive_may_be_repacked_and_compressed(store, archive):
    pack(archive, {f"./{name}": content for name, content in reversed(members_of(archive).items())})
    archive.write_bytes(gzip.compress(archive.read_bytes()))
    assert store.resolve(import_model(store, archive)).weights[0].read_bytes() == WEIGHTS


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a named pipe")
def test_both_ends_may_be_a_pipe(source, store, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        export = pool.submit(export_model, source, NAME, tmp_path / "pipe")
        assert import_model(store, tmp_path / "pipe") == NAME
        export.result()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(b""), "is not an archive"),
        (lambda path: path.write_bytes(b"GGUF" * 999), "is not an archive.*use `create`"),
        (lambda path: pack(path, {"notes.txt": b"Hi"}), "is not an archive"),
        (lambda path: edit_index(path, b"manifests", b"other"), "is not an archive"),
        (lambda path: edit_index(path, b'version":"1"', b'version":"2"'), "archive format 2.*upgrade"),
        (lambda path: os.truncate(path, 500_000), "is incomplete"),
        (lambda path: os.truncate(path, path.stat().st_size - 2048), "is incomplete"),
        (lambda path: path.write_bytes(gzip.compress(path.read_bytes())[:-900]), "is incomplete"),
        (lambda path: pack(path, members_of(path) | {WEIGHTS_MEMBER: WEIGHTS[:-1] + b"x"}), "not match its digest"),
        (lambda path: pack(path, {k: v for k, v in members_of(path).items() if v != WEIGHTS}), "lacks blob"),
    ],
)
def test_a_failed_import_leaves_the_store_as_it_was(store, archive, spoil, message):
    write_model(store, "registry.ollama.ai/me/Mario/v1", model=b"old")
    before = contents(store), store.list()
    spoil(archive)
    with pytest.raises(ModelFileError, match=message):
        import_model(store, archive)
    assert (contents(store), store.list()) == before


def test_names_in_the_archive_never_become_paths(source, store, archive, tmp_path):
    pack(archive, members_of(archive) | {"../stray": b"x", str(tmp_path / "stray"): b"x", "blobs/sha256/../x": b"x"})
    edit_index(archive, NAME.encode(), b"../../stray")
    with pytest.raises(InvalidRequestError, match="invalid name"):
        import_model(store, archive)
    import_model(store, archive, NAME)
    assert (contents(store), list(tmp_path.rglob("stray"))) == (contents(source), [])


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE, tarfile.CHRTYPE, tarfile.DIRTYPE])
def test_a_member_that_is_no_plain_file_is_neither_followed_nor_made(store, archive, tmp_path, kind):
    (outside := tmp_path / "outside").write_bytes(WEIGHTS)
    members, name = members_of(archive), f"blobs/sha256/{digest_of(WEIGHTS)[7:]}"
    del members[name]
    pack(archive, members)
    with tarfile.open(archive, "a") as tar:
        member = tarfile.TarInfo(name)
        member.type, member.linkname = kind, str(outside)
        tar.addfile(member)
    with pytest.raises(ModelFileError, match="it lacks blob"):
        import_model(store, archive)
    assert (contents(store), outside.stat().st_nlink) == ([], 1)


@pytest.mark.parametrize("digest", ["sha256:../../outside", "../outside", "sha256:" + "../" * 21 + "x", "/outside"])
def test_a_digest_in_the_archive_is_no_path(store, archive, digest):
    members = members_of(archive)
    old = json.loads(members["index.json"])["manifests"][0]
    manifest = members[f"blobs/sha256/{old['digest'][7:]}"].replace(digest_of(WEIGHTS).encode(), digest.encode())
    index = members["index.json"].replace(old["digest"].encode(), digest_of(manifest).encode())
    index = index.replace(b'"size":%d' % old["size"], b'"size":%d' % len(manifest))
    pack(archive, members | {"index.json": index, f"blobs/sha256/{digest_of(manifest)[7:]}": manifest})
    with pytest.raises(ModelFileError, match="is not an archive"):
        import_model(store, archive)
    assert contents(store) == []


def test_a_cancel_leaves_nothing(source, store, archive):
    def cancel(step):
        if step.completed == len(WEIGHTS):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        import_model(store, archive, progress=cancel)
    with pytest.raises(KeyboardInterrupt):
        export_model(source, NAME, store.blobs / "m.tar", cancel)
    assert contents(store) == []


def test_a_damaged_blob_is_not_exported_over_a_good_archive(source, archive):
    before = archive.read_bytes()
    source.resolve(NAME).weights[0].write_bytes(WEIGHTS[::-1])
    with pytest.raises(ModelFileError, match="has changed"):
        export_model(source, NAME, archive)
    assert archive.read_bytes() == before


def test_wrong_paths_and_names_give_one_message(source, tmp_path):
    with pytest.raises(NotFoundError, match="model 'nope' not found"):
        export_model(source, "nope", tmp_path / "m.tar")
    for path in tmp_path, tmp_path / "nowhere/m.tar":
        with pytest.raises(Error, match="cannot export to"):
            export_model(source, NAME, path)
    with pytest.raises(NotFoundError, match="file not found"):
        import_model(source, tmp_path / "m.tar")
    with pytest.raises(ModelFileError, match="cannot read"):
        import_model(source, tmp_path)
