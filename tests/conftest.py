"""Real models for the whole suite. They are pulled once into a store under `build/` and kept between runs."""

import gc
import os
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import hypothesis
import pytest

from ollama_native.client.shared import Shared
from tests import parallel
from tests.models import EMBEDDING_MODEL, STORE, TEXT_MODEL, gpu_in_use, pulled


class _EmptyRegistry(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(404)

    def log_message(self, *_):
        pass


def _stay_on_loopback(config):
    """By default a command looks for the user's own server, and a missing model is pulled from Ollama's registry."""
    unanswered = socket.socket()
    unanswered.bind(("127.0.0.1", 0))
    config.add_cleanup(unanswered.close)
    os.environ["OLLAMA_HOST"] = f"127.0.0.1:{unanswered.getsockname()[1]}"
    registry = ThreadingHTTPServer(("127.0.0.1", 0), _EmptyRegistry)
    threading.Thread(target=registry.serve_forever, daemon=True).start()
    config.add_cleanup(registry.server_close)
    config.add_cleanup(registry.shutdown)
    os.environ["OLLAMA_NATIVE_REGISTRY"] = f"http://127.0.0.1:{registry.server_port}"


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the real models on a GPU, and fail if there is none")
    parser.addoption("--exhaustive", action="store_true", help="also run the slow variants that are marked so")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    parallel.choose_workers(config)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--exhaustive"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("exhaustive")])
        items[:] = [item for item in items if not item.get_closest_marker("exhaustive")]


def pytest_collection_finish():
    # Every full collection would walk all that torch and the tests have imported, and stop all threads meanwhile.
    gc.collect()
    gc.freeze()


def pytest_configure(config):
    config.pluginmanager.register(parallel)
    # Containers often set this. Each of several hundred child processes would then compile the package again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    # The user's own settings and store must not reach the tests or the processes that they start.
    for name in [name for name in os.environ if name.startswith("OLLAMA_") and name != "OLLAMA_NATIVE_KERNELS"]:
        del os.environ[name]
    os.environ["OLLAMA_MODELS"] = str(STORE)
    # Neither a busy machine nor a new draw may fail a run. `--hypothesis-profile default` explores.
    slow = [hypothesis.HealthCheck.too_slow]
    hypothesis.settings.register_profile("steady", deadline=None, derandomize=True, suppress_health_check=slow)
    hypothesis.settings.load_profile(config.getoption("--hypothesis-profile") or "steady")
    _stay_on_loopback(config)
    if config.getoption("--gpu"):
        os.environ["OLLAMA_IGPU_ENABLE"] = "1"
        if not gpu_in_use():
            raise pytest.UsageError("--gpu was given, but this build sees no GPU; `ollama-native doctor` says why")
    else:
        os.environ["OLLAMA_LLM_LIBRARY"] = "cpu"
        os.environ.pop("GGML_BACKEND_PATH", None)


@pytest.fixture(scope="session")
def text_gguf():
    """SmolLM2-135M-Instruct at Q8_0. It is also in the store as `TEXT_MODEL`."""
    return pulled(TEXT_MODEL).weights[0]


@pytest.fixture(scope="session")
def embedding_gguf():
    """all-MiniLM-L6-v2 at F16. It is also in the store as `EMBEDDING_MODEL`."""
    return pulled(EMBEDDING_MODEL).weights[0]


@pytest.fixture(scope="module", autouse=True)
def _no_models_left_loaded():
    """Which file a worker ran before differs from run to run, so none may leave anything to the next."""
    yield
    if shared := Shared.existing():
        shared._end()
        del Shared._of_process[os.getpid()]
