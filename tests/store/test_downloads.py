"""What a pull survives, from a registry and from the Hub alike."""

import json
import os
import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ollama_native.errors import Error, InvalidRequestError, NetworkError
from ollama_native.store import unfinished
from ollama_native.store.pulling import pull
from ollama_native.store.registry import download, partial, session, throttle
from tests.formats.ggufs import write_gguf
from tests.processes import PATIENCE_S, python, wait_until
from tests.store.mock_files import FileServer
from tests.store.registries import home, registry  # noqa: F401
from tests.store.stores import contents

SIZE = 2_400_000
IMPORTS = "from ollama_native.store.pulling import pull; from ollama_native.store.store import Store"
HALF = SIZE // 2
PIECE = 500_000


class Cancelled(Exception):
    pass


@dataclass
class Source:
    name: str
    alias: str
    """Another name for the same weights."""
    weights: bytes
    server: FileServer

    def is_in(self, store):
        return store.resolve(self.name).weights[0].read_bytes() == self.weights

    def await_last_request(self):
        """One that is still on its way when a pull ends would count towards the next."""
        wait_until(lambda: {*range(PIECE, SIZE, PIECE), SIZE} <= {end for _, end in self.server.sent})

    def take_requested(self):
        """How many bytes were asked for since the last call."""
        sent, self.server.sent = self.server.sent, []
        return sum(end - start for start, end in sent)


@pytest.fixture(params=["registry", "hub"])
def source(request, registry, hub, monkeypatch):  # noqa: F811
    monkeypatch.setattr(download, "PIECE_BYTES", PIECE)
    monkeypatch.delenv("HF_HUB_DOWNLOAD_TIMEOUT", raising=False)
    (path,) = write_gguf(hub.root / "me/big/m-F16.gguf")
    weights = path.read_bytes() + random.Random(0).randbytes(SIZE - path.stat().st_size)
    path.write_bytes(weights)
    if request.param == "hub":
        return Source("hf.co/me/big", "hf.co/me/big:F16", weights, hub)
    for tag in "latest", "other":
        registry.add(f"library/big:{tag}", model=weights)
    return Source("big", "big:other", weights, registry.storage)


def cancel_at_half(source, store):
    def cancel(progress):
        if progress.completed == HALF:
            source.await_last_request()
            raise Cancelled

    source.server.cut_at, source.server.hold = HALF, True
    with pytest.raises(Cancelled):
        pull(source.name, store, cancel)
    source.server.cut_at = None
    source.take_requested()


def records(store):
    return list(store.own.glob("partial/*/progress.json"))


def test_pieces_travel_side_by_side(source, store, monkeypatch):
    together = threading.Barrier(3, timeout=PATIENCE_S)
    arrivals = iter(range(100))

    def meet(data):
        if 1 <= next(arrivals) <= 3:
            together.wait()
        return data

    monkeypatch.setenv("OLLAMA_MAX_TRANSFER_STREAMS", "3")
    source.server.spoil = meet
    pull(source.name, store)
    assert source.is_in(store)
    assert sorted(source.server.sent) == [(start, min(start + PIECE, SIZE)) for start in range(0, SIZE, PIECE)]
    assert not list(store.own.glob("partial/*"))


def test_the_digest_needs_no_second_read(source, store, monkeypatch):
    monkeypatch.delattr(partial.Partial, "_read_back")
    pull(source.name, store)
    assert source.is_in(store)


def test_a_dropped_connection_costs_only_the_rest(source, store):
    source.server.cut_at, source.server.cuts_left = PIECE // 2, 1
    pull(source.name, store)
    assert source.is_in(store)
    assert (PIECE // 2, PIECE) in source.server.sent
    assert source.take_requested() == SIZE + PIECE // 2


def test_a_pull_that_gave_up_is_resumed(source, store, monkeypatch):
    monkeypatch.setenv("OLLAMA_MAX_TRANSFER_STREAMS", "1")
    source.server.cut_at = HALF
    with pytest.raises(NetworkError, match=r"broke off .*pull again to resume"):
        pull(source.name, store)
    assert contents(store) == []
    source.server.cut_at, events = None, []
    source.take_requested()
    pull(source.name, store, events.append)
    assert source.is_in(store)
    assert source.take_requested() == HALF
    assert next(event.completed for event in events if event.total == SIZE) == HALF


def test_a_cancel_ends_silent_connections_and_the_next_pull_asks_for_the_rest(source, store):
    cancel_at_half(source, store)
    assert contents(store) == []
    wait_until(lambda: not any(thread.name == "transfer" for thread in threading.enumerate()))
    pull(source.name, store)
    assert source.is_in(store)
    assert source.take_requested() == HALF


def test_a_killed_process_is_resumed(source, store):
    source.server.cut_at, source.server.hold = HALF, True
    code = f"{IMPORTS}; pull({source.name!r}, Store({str(store.root)!r}))"
    with python(code) as process:
        wait_until(lambda: any(json.loads(path.read_text())["held"] == [[0, HALF]] for path in records(store)))
        process.kill()
    source.server.cut_at = None
    source.take_requested()
    pull(source.name, store)
    assert source.is_in(store)
    assert source.take_requested() == HALF


@pytest.mark.parametrize("resumed", [False, True])
def test_a_server_that_ignores_ranges_is_asked_once(source, store, resumed):
    if resumed:
        cancel_at_half(source, store)
    source.server.ranges = False
    pull(source.name, store)
    assert source.is_in(store)
    assert source.server.sent == [(0, SIZE)]


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("progress.json", ""),
        ("progress.json", f'{{"version": 2, "size": {SIZE}, "held": [[0, 5]]}}'),
        ("progress.json", f'{{"version": 1, "size": {SIZE}, "held": [[-5, 5]]}}'),
        ("data", "cut short"),
    ],
)
def test_what_cannot_be_resumed_starts_over(source, store, file, content):
    cancel_at_half(source, store)
    records(store)[0].with_name(file).write_text(content)
    pull(source.name, store)
    assert source.is_in(store)
    assert source.take_requested() == SIZE


def test_damage_to_kept_data_does_not_fail_the_next_pull(source, store):
    cancel_at_half(source, store)
    records(store)[0].with_name("data").write_bytes(bytes(HALF))
    pull(source.name, store)
    assert source.is_in(store)


def test_a_stalled_stream_is_replaced(source, store, monkeypatch):
    monkeypatch.setattr(session, "STALL_TIMEOUT_S", 1)
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")
    source.server.cut_at, source.server.cuts_left, source.server.hold = 1000, 1, True
    pull(source.name, store)
    assert source.is_in(store)
    assert (1000, PIECE) in source.server.sent


def test_a_busy_server_is_tried_again_but_not_for_ever(source, store):
    source.server.failures = [503] * 100
    with pytest.raises(NetworkError, match="503"):
        pull(source.name, store)
    assert len(source.server.failures) == 96
    source.server.failures = [429, 502]
    pull(source.name, store)
    assert source.is_in(store)


def test_one_wrong_byte_stores_nothing_and_a_retry_works(source, store):
    source.server.spoil = lambda data: data[:HALF] + bytes([data[HALF] ^ 1]) + data[HALF + 1 :]
    with pytest.raises(NetworkError, match=r"digest mismatch, file must be downloaded again: want sha256:.*, got"):
        pull(source.name, store)
    assert contents(store) == []
    source.server.spoil = None
    pull(source.name, store)
    assert source.is_in(store)


def test_a_stored_blob_of_the_wrong_size_is_fetched_again(source, store):
    pull(source.name, store)
    store.resolve(source.name).weights[0].write_bytes(source.weights[:-1])
    pull(source.name, store)
    assert source.is_in(store)


def test_a_disk_that_fills_up_is_explained_and_loses_nothing(source, store, monkeypatch):
    resource = pytest.importorskip("resource")
    monkeypatch.setenv("OLLAMA_MAX_TRANSFER_STREAMS", "1")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (HALF, before[1]))
    try:
        with pytest.raises(Error, match=r"not enough disk space in .*free some"):
            pull(source.name, store)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert contents(store) == []
    source.take_requested()
    pull(source.name, store)
    assert source.is_in(store)
    assert HALF <= source.take_requested() < HALF + PIECE


def test_room_is_needed_only_for_what_is_still_to_come(source, store, monkeypatch):
    cancel_at_half(source, store)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=HALF - 1))
    with pytest.raises(Error, match="not enough disk space"):
        pull(source.name, store)
    assert source.take_requested() == 0
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=HALF + 1000))
    pull(source.name, store)
    assert source.is_in(store)


def test_two_processes_that_want_one_blob_download_it_once(source, store):
    code = f"""
{IMPORTS}
pull({source.alias!r}, Store({str(store.root)!r}), lambda step: step.completed == 0 and (print(flush=True), input()))
"""
    waiting = threading.Event()
    with python(code) as first, ThreadPoolExecutor(1) as pool:
        first.stdout.readline()
        second = pool.submit(pull, source.name, store, lambda step: "waiting" in step.status and waiting.set())
        assert waiting.wait(PATIENCE_S)
        first.communicate("\n" * 1000)
        second.result()
    assert first.returncode == 0
    assert source.is_in(store)
    assert source.take_requested() == SIZE


def test_partial_data_is_swept_once_it_is_old(source, store, registry):  # noqa: F811
    registry.add("library/small:latest", model=b"GGUF")
    cancel_at_half(source, store)
    pull("small", store)
    (record,) = records(store)
    long_ago = time.time() - unfinished.KEPT_S - 1
    os.utime(record.parent, (long_ago, long_ago))
    pull("small", store)
    assert not record.parent.exists()


def test_the_rate_limit_covers_all_streams_together(source, store, monkeypatch):
    monkeypatch.setenv("OLLAMA_NATIVE_DOWNLOAD_RATE", "4MB")
    started = time.monotonic()
    pull(source.name, store)
    assert time.monotonic() - started > SIZE / 4e6 - 0.1
    assert source.is_in(store)


@pytest.mark.parametrize(("text", "rate"), [("", 0), ("900", 900), ("500k", 5e5), ("1.5 MiB/s", 1.5 * 2**20)])
def test_rates_are_read_with_their_units(monkeypatch, text, rate):
    monkeypatch.setenv("OLLAMA_NATIVE_DOWNLOAD_RATE", text)
    assert throttle.configured_rate() == rate


@pytest.mark.parametrize("text", ["fast", "-1", "10Mb", "10Mbps"])
def test_a_rate_that_is_unreadable_or_in_bits_is_refused(monkeypatch, text):
    monkeypatch.setenv("OLLAMA_NATIVE_DOWNLOAD_RATE", text)
    with pytest.raises(InvalidRequestError, match=r"OLLAMA_NATIVE_DOWNLOAD_RATE is .*give bytes a second"):
        throttle.configured_rate()


@settings(deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(1, 40), st.booleans())), st.integers(0, 100))
def test_the_reader_sees_what_the_file_holds_whatever_the_order_of_writes(tmp_path_factory, writes, window):
    folder, read = tmp_path_factory.mktemp("partial"), b""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"_WINDOW_BYTES": window, "_MIN_BLOCK_BYTES": 3, "_MAX_BLOCK_BYTES": 16}.items():
            patch.setattr(partial, name, value)
        file, expected = partial.Partial(folder, 100), {}
        for number, (offset, size, then_read) in enumerate([*writes, (0, 100, False)]):
            file.write(offset, bytes([number % 256]) * size)
            expected = dict.fromkeys(range(offset, offset + size), number % 256) | expected
            read += (then_read and file.next_block(0)) or b""
        read += b"".join(iter(lambda: file.next_block(0), None))
        file.close()
    assert read == file.path.read_bytes() == bytes(map(expected.get, range(100)))
    assert partial.recorded(folder, 100) == [(0, 100)]
