import shutil
import sys
from pathlib import Path

import pexpect
import pytest

from tests.cli.processes import TIMEOUT_S, environment, output_of

REQUEST = "_OLLAMA_NATIVE_COMPLETE"


@pytest.fixture
def candidates(command, monkeypatch):
    def complete(*words):
        monkeypatch.setenv(REQUEST, "complete_bash")
        monkeypatch.setenv("COMP_WORDS", "\n".join(["ollama-native", *words]))
        monkeypatch.setenv("COMP_CWORD", str(len(words)))
        return output_of(command()).split()

    return complete


def test_commands_flags_and_names(store, candidates):
    assert candidates("p") == ["ps", "pull", "push"]
    assert candidates("run", "--hide") == ["--hidethinking"]
    assert candidates("rm", "brief", ":", "latest", "cou") == ["counter:latest"]
    assert candidates("show", "counter", ":") == candidates("show", "counter", ":", "la") == ["latest"]


def test_a_server_can_offer_only_well_formed_names(scripted, candidates):
    entry = {"digest": "", "size": 0, "expires_at": "2001-01-01T00:00:00Z"}
    scripted.replies["ps"] = {"models": [{"name": name, **entry} for name in ("good:1", "good:$(date)")]}
    assert candidates("stop", "g") == ["good:1"]
    scripted.replies["ps"] = b"broken"
    assert candidates("stop", "g") == []


@pytest.mark.skipif(not shutil.which("bash"), reason="needs Bash")
def test_bash_completes_a_name_past_its_colon(variants):
    variables = environment(TERM="dumb", **variants)
    variables["PATH"] = f"{Path(sys.executable).parent}:{variables['PATH']}"
    with pexpect.spawn("bash", ["--norc"], env=variables, timeout=TIMEOUT_S) as shell:
        shell.sendline(f'eval "$({REQUEST}=source_bash ollama-native)"; echo ready $((1 + 1))')
        shell.expect_exact("ready 2")
        shell.send("ollama-native show counter:l\t")
        assert shell.expect_exact(["counter:latest ", pexpect.TIMEOUT]) == 0
