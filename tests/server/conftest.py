"""The real server, in a process of its own on a free loopback port."""

from contextlib import ExitStack

import pytest

from tests.server.running import Server


@pytest.fixture(scope="module")
def server():
    with Server() as server:
        yield server


@pytest.fixture
def start_server():
    """Starts a server of the test's own, with environment variables as keywords."""
    with ExitStack() as stack:
        yield lambda **env: stack.enter_context(Server(**env))
