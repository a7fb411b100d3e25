"""Installs the clients that the test environment lacks under `build/peers/`, once."""

import os
import sys

from benchmarks.race import tools
from benchmarks.race.peers import PEERS

_JAVASCRIPT_CLIENT = "ollama@0.6.4"
_LANGCHAIN = "langchain-ollama==1.2.0"


def javascript_client():
    """A folder from which node can import `ollama`."""
    prefix = PEERS / _JAVASCRIPT_CLIENT
    stamp = prefix / "installed"
    if not stamp.exists():
        npm = tools.find("npm", "install the JavaScript client", "install Node.js")
        tools.run(npm, "install", "--prefix", prefix, "--ignore-scripts", "--no-audit", "--no-fund", _JAVASCRIPT_CLIENT)
        stamp.touch()
    return prefix


def langchain():
    """The interpreter of an environment that has `langchain_ollama` and nothing of ours."""
    prefix = PEERS / _LANGCHAIN.replace("==", "-")
    python = prefix / ("Scripts" if os.name == "nt" else "bin") / "python"
    stamp = prefix / "installed"
    if not stamp.exists():
        tools.run(sys.executable, "-m", "venv", prefix)
        tools.run(python, "-m", "pip", "install", "--quiet", _LANGCHAIN)
        stamp.touch()
    return python
