"""The search itself notices what it is there to notice."""

import pickle
import subprocess
import sys

import pytest

from tests.fuzz import search as searching
from tests.fuzz.search import Search
from tests.models import ROOT


def searched(check, folder, seed=0, inputs=20):
    search = Search(lambda chance: chance.randrange(1000), check, folder, "numbers")
    search.run(seed, inputs=inputs)
    search.close()
    return search


def test_the_first_input_of_each_failure_is_saved_and_the_search_goes_on(tmp_path):
    search = searched(lambda number: {0: "even"}[number % 2], tmp_path)
    ((saved, trace),) = search.failures.values()
    assert pickle.loads(saved.read_bytes()) % 2 == 1
    assert "KeyError" in trace
    assert list(tmp_path.iterdir()) == [saved]
    assert (search.inputs, set(search.outcomes)) == (20, {"even", "FAILED"})


def test_a_seed_decides_the_inputs(tmp_path):
    first, again, other = (searched(str, tmp_path, seed).outcomes for seed in (1, 1, 2))
    assert first == again != other


def test_a_hang_is_a_failure_even_in_code_that_catches_everything(tmp_path, monkeypatch):
    def spin(_):
        while True:
            try:
                sum(range(1000))
            except Exception:
                continue

    monkeypatch.setattr(searching, "MOST_CPU_S", 0.02)
    assert "Hang: still running" in searched(spin, tmp_path, inputs=1).report()


def test_a_leap_in_memory_is_a_failure(tmp_path, monkeypatch):
    peaks = [0]
    monkeypatch.setattr(searching, "_peak_bytes", lambda: peaks[-1])
    assert "memory grew" in searched(lambda _: peaks.append(10**9), tmp_path, inputs=1).report()


@pytest.mark.parametrize(("saved", "status", "words"), [(None, 0, "durations-0: 30 inputs"), (("1m", 61), 1, "1m")])
def test_the_command_searches_and_replays(tmp_path, saved, status, words):
    (file := tmp_path / "saved.pickle").write_bytes(pickle.dumps(saved))
    command = [sys.executable, "-m", "tests.fuzz", "durations", "--inputs", "30", "--save", tmp_path]
    ended = subprocess.run(command + ["--replay", file] * bool(saved), cwd=ROOT, capture_output=True, text=True)
    assert ended.returncode == status, ended.stderr
    assert words in ended.stdout
