"""Checks of a built wheel, installed as a user would: `pytest release --wheel dist/NAME.whl`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ollama_native.store.locating import locate
from ollama_native.store.store import Store
from tests.models import STORE, TEXT_MODEL


def pytest_addoption(parser):
    parser.addoption("--wheel", type=Path, help="a portable wheel for Linux, after `auditwheel repair`")


@pytest.fixture(scope="session")
def wheel(request):
    return (request.config.getoption("--wheel") or pytest.skip("it needs --wheel")).resolve()


@pytest.fixture(scope="session")
def text_gguf():
    return locate(TEXT_MODEL, Store(STORE)).weights[0]


@pytest.fixture(scope="session")
def installed(wheel, tmp_path_factory):
    """The Python of a new environment. Its pip finds no program at all, and so no compiler."""
    folder = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    install = [folder / "bin" / "pip", "install", "--quiet", "--no-compile", "--only-binary", ":all:", wheel]
    subprocess.run(install, env={**os.environ, "PATH": ""}, check=True)
    return folder / "bin" / "python"
