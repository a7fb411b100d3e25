"""Which file counts as a model's projector, and how one that we derive is kept."""

import errno
import os
import shutil
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import gguf
import numpy as np
import pytest

from ollama_native.errors import ModelFileError
from ollama_native.events import Progress
from ollama_native.formats.gguf_file import read_header
from ollama_native.formats.gguf_writer import encode_header
from ollama_native.formats.library import projector
from ollama_native.formats.library.projector import families
from ollama_native.formats.stream import Stream
from ollama_native.planning.projector_file import projector_file
from ollama_native.request import ModelSpec
from ollama_native.store import derived_files, editing
from ollama_native.store import manifest as media
from ollama_native.store.derived_files import derived_file
from ollama_native.store.draft import drafting
from ollama_native.store.names import Name
from ollama_native.store.reporting import silent
from ollama_native.store.store import Store
from tests.families import tiny
from tests.formats.ggufs import tensors_of, write_gguf
from tests.fuzz.tiny import OUTLINES
from tests.library.towers import Layout, tower


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    """Not the default one, which is `default`."""
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "default"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Store(tmp_path / "store")


@pytest.fixture(scope="module")
def layout():
    return tower(tiny.checkpoint("qwen2_5_vl"))


@pytest.fixture
def blob(tmp_path, layout):
    return layout.write(tmp_path / "files" / "blob.gguf")


def stored(store, path, name="sighted"):
    with drafting(store, Name.parse(name), silent) as draft:
        draft.commit(Name.parse(name), [draft.add(media.MODEL, Stream.of_file(path), Progress("copying"))], {})
    return store.resolve(name)


def spec(weights, *projectors):
    return ModelSpec("tiny", (weights,), projectors=projectors)


def kept(folder):
    return sorted(path for path in folder.rglob("derived/*") if path.suffix not in (".lock", ".json"))


def clip(path, tensor="mm.0.weight", **keys):
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_custom_alignment(256)
    for key, value in keys.items():
        writer.add_key_value(f"clip.{key}", value, gguf.GGUFValueType.get_type(value))
    for seed, name in enumerate((tensor, "v.class_embd")):
        writer.add_tensor(name, np.random.default_rng(seed).random((3, 5), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_the_first_layer_that_sees_counts_and_then_the_weights(tmp_path, blob):
    (text,) = write_gguf(tmp_path / "text.gguf")
    hears = clip(tmp_path / "hears.gguf", has_audio_encoder=True, has_vision_encoder=False, projector_type="ultravox")
    sees = clip(tmp_path / "sees.gguf", has_vision_encoder=True, projector_type="gemma3")
    both = clip(tmp_path / "both.gguf", has_vision_encoder=True, **{"vision.projector_type": "gemma4v"})
    assert projector_file(spec(text)) is None
    assert projector_file(spec(text, hears)) is None
    assert projector_file(spec(text, hears, both, sees)) == both
    assert projector_file(spec(blob, sees)) == sees
    assert not (tmp_path / "default").exists()
    own = projector_file(spec(blob, hears))
    assert read_header(own).metadata["clip.projector_type"] == "qwen2.5vl_merger"
    assert projector_file(spec(text, blob)) == own


def test_an_old_llava_projector_gets_its_type(tmp_path, blob):
    old = clip(tmp_path / "old.gguf", has_vision_encoder=True, has_llava_projector=True)
    made = projector_file(spec(blob, old))
    expected = dict(read_header(old).metadata) | {"clip.projector_type": "mlp"}
    del expected["general.alignment"]
    assert dict(read_header(made).metadata) == expected
    assert tensors_of(made) == tensors_of(old)
    with pytest.raises(ModelFileError, match=r"no type of projector.*mm\.0\.weight"):
        projector_file(spec(blob, clip(tmp_path / "odd.gguf", "resampler.query", has_vision_encoder=True)))


@pytest.mark.parametrize(
    ("keys", "shapes", "reason"),
    [
        ({"vision.block_count": 2**31 - 1}, {}, "claims 2,147,483,647 blocks"),
        ({}, {"mm.input_projection.weight": (32, 32, 0)}, "'mm.input_projection.weight' is empty"),
        ({}, {"v.blk.0.attn_k.weight": None}, "'v.blk.0.attn_k.weight' is missing"),
        ({"projector_type": ""}, {"mm.0.weight": (0,)}, "'mm.0.weight' is empty"),
    ],
)
def test_a_projector_that_would_crash_llama_cpp_is_refused(tmp_path, keys, shapes, reason):
    whole = OUTLINES["projector"]
    shapes = {name: shape for name, shape in (whole.shapes | shapes).items() if shape}
    damaged = replace(whole, keys=whole.keys | keys, shapes=shapes)
    (path := tmp_path / "damaged.gguf").write_bytes(encode_header(damaged.metadata(), damaged.tensors()) + bytes(10**5))
    with pytest.raises(ModelFileError, match=f"of tiny .*{reason}"):
        projector_file(spec(tmp_path / "unread.gguf", path))


def test_a_tower_of_another_architecture_is_refused_and_leaves_nothing(tmp_path, layout):
    path = replace(layout, architecture="glmocr").write(tmp_path / "ocr.gguf")
    with pytest.raises(ModelFileError, match=r'encoder of tiny cannot be run.*"glmocr".*mmproj'):
        projector_file(spec(path))
    assert list(tmp_path.iterdir()) == [path]


def test_a_tower_may_be_spread_over_the_parts_of_a_model(tmp_path, layout, blob):
    names = list(layout.tensors)
    first = replace(layout, tensors={name: layout.tensors[name] for name in names[::2]}).write(tmp_path / "1.gguf")
    second = Layout("qwen25vl", {}, {name: layout.tensors[name] for name in names[1::2]}).write(tmp_path / "2.gguf")
    assert projector_file(ModelSpec("tiny", (first, second))).read_bytes() == projector_file(spec(blob)).read_bytes()


def test_a_blobs_projector_is_made_once_in_its_store_and_goes_with_it(store, blob, monkeypatch):
    model = stored(store, blob)
    stored(store, blob, "twin")
    made = projector_file(model)
    assert kept(store.root.parent) == [made]
    assert made.parent == store.own / "derived"
    assert model.weights[0].read_bytes() == blob.read_bytes()

    monkeypatch.setattr(families, "translate", None)
    moved = Store(store.root.rename(store.root.with_name("moved")))
    editing.delete(moved, "sighted")
    assert projector_file(moved.resolve("twin")) == moved.own / "derived" / made.name
    editing.delete(moved, "twin")
    assert kept(store.root.parent) == []


@pytest.mark.parametrize("in_store", [False, True])
def test_a_changed_source_or_version_or_a_cut_file_makes_it_anew(store, blob, layout, monkeypatch, in_store):
    model = stored(store, blob) if in_store else spec(blob)
    (source,), seen = model.weights, [projector_file(model)]
    before = source.stat()
    replace(layout, tensors=layout.tensors | {"v.merger.ln_q.weight": np.ones(160, np.float32)}).write(source)
    # A copy may keep the time of its original, but a blob that is pulled again does not.
    os.utime(source, ns=(0, before.st_mtime_ns + in_store))
    seen.append(projector_file(model))
    assert tensors_of(seen[-1])["v.post_ln.weight"] == np.ones(160, np.float32).tobytes()
    monkeypatch.setattr(derived_files, "__version__", "99")
    seen.append(projector_file(model))
    monkeypatch.setattr(projector, "REVISION", 99)
    seen.append(projector_file(model))
    assert len(set(seen)) == 4
    assert [path for path in kept(store.root.parent) if path.suffix == ".gguf"] == seen[-1:]
    whole = seen[-1].read_bytes()
    os.truncate(seen[-1], len(whole) // 2)
    assert projector_file(model).read_bytes() == whole


@pytest.mark.parametrize(
    ("place", "keeps_time"),
    [(lambda data: 0, True), (lambda data: data.index(b"v.post_ln"), True), (lambda data: len(data) - 99, False)],
    ids=["magic", "a name", "a weight"],
)
def test_a_damaged_file_is_made_anew(tmp_path, blob, place, keeps_time):
    made = projector_file(spec(blob))
    whole, before = made.read_bytes(), made.stat()
    damaged = bytearray(whole)
    damaged[place(whole)] ^= 1
    made.write_bytes(damaged)
    os.utime(made, ns=(0, before.st_mtime_ns + (0 if keeps_time else 2 * 10**9)))
    assert projector_file(spec(blob)).read_bytes() == whole
    assert [path.suffix for path in kept(tmp_path)] == [".gguf", ".source"]


def test_the_projector_of_a_file_goes_after_the_file(tmp_path, blob):
    other = shutil.copy(blob, tmp_path / "other.gguf")
    made = projector_file(spec(blob))
    assert made.parent == Store().own / "derived"
    assert list(blob.parent.iterdir()) == [blob]
    blob.unlink()
    remaining = projector_file(spec(other))
    assert [path.suffix for path in kept(tmp_path)] == [".gguf", ".source"]
    assert remaining.exists()
    stored(Store(), other)
    other.unlink()
    editing.delete(Store(), "sighted")
    assert kept(tmp_path) == []


def test_a_store_that_cannot_be_written_gives_way_to_the_cache(tmp_path, store, blob, monkeypatch):
    model = stored(store, blob)
    shutil.rmtree(store.own)
    store.own.touch()  # Permissions would not hold root back.
    made = projector_file(model)
    assert made.parent == tmp_path / "cache" / "ollama-native" / "derived"
    store.own.unlink()
    assert projector_file(model) == made

    store.own.touch()
    with monkeypatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(blob))
        with pytest.raises(ModelFileError, match=r"[\d,]+ bytes .* cannot be written to .* or .*XDG_CACHE_HOME"):
            projector_file(model)
    store.own.unlink()
    editing.delete(store, "sighted")
    assert kept(tmp_path) == []


@pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs owners")
def test_nothing_is_left_in_another_users_store(tmp_path, store, blob, monkeypatch):
    model = stored(store, blob)
    shutil.rmtree(store.own)
    monkeypatch.setattr(os, "geteuid", lambda: store.blobs.stat().st_uid + 1)
    assert projector_file(model).is_relative_to(tmp_path / "cache")
    assert not store.own.exists()


def test_a_disk_without_room_is_not_filled(tmp_path, blob, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(ModelFileError, match=os.strerror(errno.ENOSPC)):
        projector_file(spec(blob))
    assert kept(tmp_path) == []


def test_writers_wait_for_the_first(blob):
    writing, all_asked = [], threading.Barrier(4)

    def chunks():
        writing.append(threading.get_ident())
        yield blob.read_bytes()

    def ask(_):
        calls = []

        def make():
            if not calls:
                calls.append(all_asked.wait(30))
            return Stream(blob.stat().st_size, chunks())

        return derived_file([blob], "copy", make).read_bytes()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(ask, range(4))) == {blob.read_bytes()}
    assert len(writing) == 1


_WRITER = """
import pathlib, sys
from ollama_native.formats.stream import Stream
from ollama_native.store.derived_files import derived_file
source, asked = pathlib.Path(sys.argv[1]), []
def chunks():
    print("wrote")
    yield source.read_bytes()
def make():
    if not asked:
        asked.append(input("missing\\n"))
    return Stream(1, chunks())
print(derived_file([source], "copy", make))
"""


def test_of_several_processes_one_writes(tmp_path, blob):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        command = [sys.executable, "-c", _WRITER, blob]
        writers = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(3)]
        assert [writer.stdout.readline() for writer in writers] == ["missing\n"] * 3
        for writer in writers:
            print(file=writer.stdin, flush=True)
        lines = [line for writer in writers for line in writer.stdout.read().splitlines()]
    made, _ = kept(tmp_path)
    assert sorted(lines) == sorted([str(made)] * 3 + ["wrote"])
    assert made.read_bytes() == blob.read_bytes()


def test_a_source_that_changes_meanwhile_is_not_kept(tmp_path, blob):
    def chunks():
        yield (data := blob.read_bytes())
        blob.write_bytes(data + b"more")

    with pytest.raises(ModelFileError, match="changed while it was being read"):
        derived_file([blob], "copy", lambda: Stream(1, chunks()))
    assert [path.suffix for path in kept(tmp_path)] == [".source"]


_DYING_WRITER = """
import os, pathlib, sys
from ollama_native.formats.stream import Stream
from ollama_native.store.derived_files import derived_file
def chunks():
    yield pathlib.Path(sys.argv[1]).read_bytes()
    os._exit(9)
derived_file([pathlib.Path(sys.argv[1])], "copy", lambda: Stream(1, chunks()))
"""


def test_a_killed_writer_leaves_nothing_that_is_used_or_stays(tmp_path, blob):
    assert subprocess.run([sys.executable, "-c", _DYING_WRITER, blob], timeout=60).returncode == 9
    assert [path.suffix for path in kept(tmp_path)] == [".pending", ".source"]
    projector_file(spec(blob))
    assert [path.suffix for path in kept(tmp_path)] == [".gguf", ".source"]


def test_memory_does_not_grow_with_a_tensor(tmp_path):
    layout = tower(tiny.checkpoint("qwen3_5"))
    layout.tensors["v.pos_embed.weight"] = np.ones((256**2, 128), np.float32)
    path = layout.write(tmp_path / "large.gguf")
    tracemalloc.start()
    try:
        made = projector_file(spec(path))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8 << 20 < 32 << 20 < made.stat().st_size
