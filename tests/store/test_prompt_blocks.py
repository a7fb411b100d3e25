import errno
import hashlib
import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ollama_native.store import prompt_blocks
from ollama_native.store.prompt_blocks import BlockFolder

STATE = bytes(range(148))
FILE_BYTES = 200


def chain_of(name, length=3):
    return [hashlib.sha256(f"{name}{index}".encode()).digest() for index in range(length)]


def save(disk, chain):
    return [disk.write(chain, index, STATE) for index in disk.use(chain)]


def held(disk, chain):
    return [index for index in range(len(chain)) if disk.read(chain, index) == STATE]


def age(folder):
    for path in folder.glob("*.kv"):
        os.utime(path, ns=(0, path.stat().st_mtime_ns - 10**10))


@pytest.fixture
def disk(tmp_path):
    return BlockFolder(tmp_path, 6 * FILE_BYTES)


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_only_the_user_can_read_the_files(tmp_path):
    folder = tmp_path / "new" / "prompts"
    assert save(BlockFolder(folder, 10**6), chain_of("a")) == [True] * 3
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}


@pytest.mark.skipif(os.name != "posix", reason="needs owners")
def test_another_users_file_is_not_read(disk, monkeypatch):
    save(disk, chain := chain_of("a"))
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert held(disk, chain) == []


def test_any_changed_missing_or_added_byte_removes_a_block(disk, tmp_path):
    save(disk, chain := chain_of("a", 1))
    [path] = tmp_path.glob("*.kv")
    whole = path.read_bytes()
    assert len(whole) == FILE_BYTES
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    for damaged in [*flipped, *(whole[:cut] for cut in range(len(whole))), whole + b"\0"]:
        path.write_bytes(damaged)
        assert disk.read(chain, 0) is None
        assert not path.exists()


def test_a_block_of_another_version_or_under_another_name_is_removed(disk, tmp_path, monkeypatch):
    save(disk, chain := chain_of("a"))
    first, second, third = sorted(tmp_path.glob("*.kv"), key=lambda path: path.name[-4])
    second.replace(third)
    assert held(disk, chain) == [0]
    monkeypatch.setattr(prompt_blocks, "VERSION", 2)
    assert held(disk, chain) == []
    assert not first.exists()
    assert not third.exists()


def test_the_end_of_the_least_recently_used_prompt_goes_first(disk, tmp_path):
    used, unused, new = chain_of("a"), chain_of("b"), chain_of("c", 2)
    for chain in (used, unused, used, new):
        age(tmp_path)
        save(disk, chain)
    assert (held(disk, used), held(disk, unused), held(disk, new)) == ([0, 1, 2], [0], [0, 1])


def test_a_prompt_beyond_the_bound_keeps_its_start(disk):
    chain = chain_of("a", 8)
    assert save(disk, chain) == [True] * 6 + [False] * 2
    assert not disk.write(chain_of("b"), 0, STATE * 10)
    assert held(disk, chain) == list(range(6))


def test_a_lowered_bound_takes_effect_at_the_next_write(disk, tmp_path):
    save(disk, chain := chain_of("a", 6))
    age(tmp_path)
    save(BlockFolder(tmp_path, 2 * FILE_BYTES), new := chain_of("b", 1))
    assert (held(disk, chain), held(disk, new)) == ([0], [0])


def test_files_from_the_future_make_way(disk, tmp_path):
    save(disk, chain_of("a", 6))
    for path in tmp_path.glob("*.kv"):
        os.utime(path, (0, time.time() + 10**6))
    assert save(disk, chain_of("b")) == [True] * 3


def test_other_files_stay_and_what_a_killed_writer_left_goes(disk, tmp_path):
    (tmp_path / "notes.kv").write_bytes(bytes(10**4))
    (tmp_path / "block.pending").write_bytes(b"half")
    assert save(disk, chain_of("a", 7)).count(True) == 6
    assert (tmp_path / "notes.kv").exists()
    assert not (tmp_path / "block.pending").exists()


def test_writers_that_share_a_folder_keep_the_bound_and_every_file_whole(disk, tmp_path):
    chains = [chain_of(number % 6) for number in range(12)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda chain: save(BlockFolder(tmp_path, 6 * FILE_BYTES), chain), chains))
    assert len(list(tmp_path.glob("*.kv"))) == sum(len(held(disk, chain)) for chain in chains[:6]) == 6


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_cannot_be_written_warns_once_and_is_still_read(disk, tmp_path, monkeypatch, caplog, code):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    save(disk, chain := chain_of("a", 2))
    monkeypatch.setattr(os, "utime", refuse)
    assert save(disk, chain_of("a", 3)) + save(disk, chain_of("b", 1)) == [False] * 2
    assert held(disk, chain) == [0, 1]
    assert len(caplog.records) == 1
    assert not (tmp_path / "block.pending").exists()
