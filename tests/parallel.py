"""Runs the whole suite in two processes of pytest-xdist, each on cores of its own.

A model's threads spin while they wait for each other, so two models that both use every core waste most of their time.
"""

import os
from contextlib import suppress

import pytest

from ollama_native import machine
from ollama_native.errors import Error
from tests.models import REAL_MODELS, pulled

WORKERS = 2
_ALL_CORES = pytest.StashKey[set]()


def choose_workers(config):
    """Unless `-n` asks for more, a run with paths, a debugger or a GPU stays in one process."""
    if not config.pluginmanager.has_plugin("xdist"):
        return
    option = config.option
    is_whole = config.args_source == pytest.Config.ArgsSource.TESTPATHS and not hasattr(config, "workerinput")
    if is_whole and option.numprocesses is None and not (option.gpu or option.usepdb):
        option.numprocesses = WORKERS
    if option.numprocesses and option.dist == "no":
        # A file's tests share servers and models, and run in their order.
        option.dist, option.loadscopereorder, option.benchmark_disable = "loadfile", False, True


def pytest_configure(config):
    if hasattr(config, "workerinput") and hasattr(os, "sched_setaffinity"):
        index, workers = int(config.workerinput["workerid"].removeprefix("gw")), config.workerinput["workercount"]
        config.stash[_ALL_CORES] = os.sched_getaffinity(0)
        allowed, share = sorted(config.stash[_ALL_CORES]), max(1, machine.cores() // workers)
        os.sched_setaffinity(0, {allowed[(index * share + core) % len(allowed)] for core in range(share)})


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session):
    """While the workers collect. No test then sees the store change under it."""
    if session.config.pluginmanager.has_plugin("dsession"):
        for name in REAL_MODELS:
            # The tests that need the model will say what went wrong.
            with suppress(Error):
                pulled(name)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    if _ALL_CORES not in item.config.stash or not item.get_closest_marker("all_cores"):
        return (yield)
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, item.config.stash[_ALL_CORES])
    try:
        return (yield)
    finally:
        os.sched_setaffinity(0, own)


@pytest.fixture
def record_property(record_property):
    """A process cannot report NumPy's numbers to another, and the attempt would end the whole run."""
    return lambda name, value: record_property(name, value.item() if hasattr(value, "item") else value)
