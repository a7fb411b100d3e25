"""Runs tests so that they can be taken up again. This is also the plugin that pytest loads for that."""

import json
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pytest

from benchmarks.gpu.kit import ROOT
from benchmarks.race.errors import RaceError

_RECORD = "GPU_TESTS_RECORD"
_RUNNING = "running"
_GOOD = ("passed", "skipped")


def run(folder: Path, arguments: Sequence[str]) -> list[str]:
    """Those that have no outcome in the folder yet. Returns the ones that failed, now or before."""
    record, log = folder / "tests.json", folder / "tests.log"
    # A test that the time limit cut short gets another chance, and so does a file that could not be imported.
    _save(record, {test: outcome for test, outcome in _load(record).items() if outcome != _RUNNING and "::" in test})
    command = [sys.executable, "-m", "pytest", "-p", __name__, "-q", "-rsfE", "--continue-on-collection-errors"]
    environment = {"HF_HUB_OFFLINE": "1", **os.environ, _RECORD: str(record)}
    print(f"Running the tests; their output goes to {log}", file=sys.stderr)
    while True:
        with log.open("ab") as output:
            status = subprocess.run([*command, *arguments], cwd=ROOT, env=environment, stdout=output, stderr=output)
        outcomes = _load(record)
        # A fault on a GPU ends the process. The tests after that one still have something to say.
        if not (crashed := [test for test, outcome in outcomes.items() if outcome == _RUNNING]):
            break
        _save(record, {**outcomes, **dict.fromkeys(crashed, "crashed")})
    counts = Counter(outcomes.values())
    print("Tests:", ", ".join(f"{count} {outcome}" for outcome, count in counts.items()) or "none", file=sys.stderr)
    failures = [f"{test} {outcome}" for test, outcome in outcomes.items() if outcome not in _GOOD]
    finished = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)
    if status.returncode not in finished:
        raise RaceError(f"pytest ended with status {status.returncode}; see {log}")
    return failures if failures or counts["passed"] else ["no test ran"]


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    done = _load(Path(os.environ[_RECORD]))
    items[:] = [item for item in items if item.nodeid not in done]


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if not report.passed:
        _note(report.nodeid, "could not be imported" if report.failed else "skipped")


def pytest_runtest_logstart(nodeid: str) -> None:
    _note(nodeid, _RUNNING)


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.when == "call" or not report.passed:
        _note(report.nodeid, report.outcome)
    if report.failed:
        # pytest explains only at its end, which the time limit may not let it reach.
        print(f"\n{report.nodeid}\n{report.longreprtext}", flush=True)


def _note(test: str, outcome: str) -> None:
    record = Path(os.environ[_RECORD])
    _save(record, {**_load(record), test: outcome})


def _load(record: Path) -> dict[str, str]:
    return dict(json.loads(record.read_text())) if record.exists() else {}


def _save(record: Path, outcomes: dict[str, str]) -> None:
    draft = record.with_suffix(".partial")
    draft.write_text(json.dumps(outcomes, indent=1) + "\n")
    draft.replace(record)
