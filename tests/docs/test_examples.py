"""The manual's examples run as they are written, on the small models."""

import re
import shlex
import sys

import pytest

from tests.docs import manual

CANNOT_RUN = {
    r"pip install|micromamba|cmake --": "it compiles or downloads for minutes",
    r"\bpytest\b|python -m (tests|benchmarks)": "it is a test or a benchmark itself",
    r"^docker ": "it needs Docker",
    r"box\.internal": "it names another machine",
}
"""`test_references.py` checks these blocks for their syntax, commands and flags."""

_PROGRAMS = {"ollama-native", "cat", "curl", "eval", "export", "openssl"}
"""A block with any other is never run unseen."""

_IN_PLACE = {"serve &": "serve", "registry.example.com/": ""}

# `serve` listens on a free port of loopback, and is stopped once it has said so. The reader's own server answers.
_SHELL = """
set -euo pipefail
curl() {{ command curl --silent --show-error --fail-with-body --connect-to ::127.0.0.1:{port} "$@"; }}
ollama-native() {{
    if [[ ${{1-}} != serve ]]; then {program} "$@"; return; fi
    exec 9< <(OLLAMA_HOST=127.0.0.1:0 exec {program} "$@" 2>&1)
    local server=$!
    grep --max-count 1 "listening on" <&9
    kill "$server"
    cat <&9
}}
"""
_PYTHON = """
import sys

namespace = {"__name__": "__main__"}
for place, source in zip(sys.argv[1::2], sys.argv[2::2]):
    exec(compile(source, place, "exec"), namespace)
"""


def _excuses(block):
    return [pattern for pattern in CANNOT_RUN if re.search(pattern, block.text, re.MULTILINE)]


@pytest.mark.parametrize("page", sorted({block.page for block in manual.blocks("python")}))
def test_python(page, reader):
    """A block may use what earlier ones on its page have defined."""
    arguments = []
    for block in manual.blocks("python"):
        if block.page == page:
            source = block.text.replace("localhost:11434", f"127.0.0.1:{reader.port}")
            arguments += [page, "\n" * block.line + source]
    printed = reader.run(sys.executable, "-c", _PYTHON, *arguments)
    print(printed)
    assert bool(printed.strip()) == any("print(" in source for source in arguments)


@pytest.mark.parametrize("block", [block for block in manual.blocks("sh") if not _excuses(block)], ids=str)
def test_shell(block, reader):
    others = {program for program, *_ in manual.commands(block.text)} - _PROGRAMS
    assert not others, "add each to _PROGRAMS if it is safe and quick, or else give a reason in CANNOT_RUN"
    for shown in manual.blocks(""):
        if shown.page == block.page and shown.line < block.line and shown.text.startswith("FROM "):
            (reader.home / "Modelfile").write_text(shown.text)
    script = block.text
    for written, here in _IN_PLACE.items():
        script = script.replace(written, here)
    program = shlex.join([sys.executable, "-m", "ollama_native"])
    printed = reader.run("bash", "-c", _SHELL.format(port=reader.port, program=program) + script)
    print(printed)
    # A stream that fails has already had its status 200.
    assert '{"error":' not in printed


def test_every_excuse_is_needed():
    assert {pattern for block in manual.blocks("sh") for pattern in _excuses(block)} == set(CANNOT_RUN)
