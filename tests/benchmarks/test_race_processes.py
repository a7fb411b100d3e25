import subprocess
import sys
from collections import Counter

import psutil
import pytest

from benchmarks.race import ceilings, machine, memory, peers, servers
from benchmarks.race.clients import Ask, Counts, LlamaServerClient
from benchmarks.race.contestants import Launch
from benchmarks.race.errors import RaceError

MB = 2**20

# Speaks llama-server's stream, and has a worker that would outlive it.
SERVER = r"""
import http.server, json, os, subprocess, sys
subprocess.Popen([sys.executable, "-c", "import signal; signal.pause()"], start_new_session=True)

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(500 if "OLLAMA_MODELS" in os.environ else 200)
        self.end_headers()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.do_GET()
        last = {"tokens_evaluated": 5, "tokens_predicted": body["n_predict"], "timings": {"cache_n": 1}}
        for chunk in ({"content": "a"}, {"error": "out of cells"} if body["prompt"] == "fail" else last):
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""

# Two processes read one mapped file, and the parent briefly holds memory of its own.
TREE = r"""
import mmap, subprocess, sys
with open(sys.argv[1], "rb") as file:
    weights = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
weights[:: mmap.PAGESIZE]
if len(sys.argv) == 2:
    len(b"x" * 64 * 2**20)
    subprocess.run([*sys.orig_argv, "worker"])
else:
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def launch():
    port = servers.free_port()
    return Launch((sys.executable, "-c", SERVER, str(port)), LlamaServerClient(port))


def test_a_server_answers_in_its_turn_and_leaves_no_process_behind(launch, tmp_path):
    with servers.running(launch, tmp_path / "log") as pid:
        tree = [psutil.Process(pid), *psutil.Process(pid).children()]
        reply = launch.client.complete(Ask("hello", 7, stream=True))
    assert reply.counts == Counts(prompt=5, generated=7, cached=1)
    assert reply.text == "a"
    assert reply.sent_at < reply.text_at[0] < reply.ended_at
    assert [servers.is_alive(process) for process in tree] == [False, False]


def test_an_error_within_a_stream_is_a_failure(launch, tmp_path):
    with servers.running(launch, tmp_path / "log"), pytest.raises(RaceError, match="out of cells"):
        launch.client.complete(Ask("fail", 7, stream=True))


def test_a_server_that_dies_at_once_points_to_its_log(launch, tmp_path):
    broken = Launch((sys.executable, "-c", "raise SystemExit('bad flag')"), launch.client)
    with pytest.raises(RaceError, match=r"ended with status 1 .*log"), servers.running(broken, tmp_path / "log"):
        pytest.fail("it never was ready")
    assert (tmp_path / "log").read_text() == "bad flag\n"


def test_a_missing_micromamba_is_explained(monkeypatch, tmp_path):
    monkeypatch.setattr(peers, "PEERS", tmp_path)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RaceError, match=r"micromamba is needed .* leave ollama out"):
        peers.ollama()


def test_pages_that_a_process_has_made_its_own_are_not_shared():
    smaps = """\
7f00-7f10 rw-p 00001000 08:01 42   /lib/a b.so
Rss:      40 kB
Anonymous:      8 kB
7f20-7f30 rw-p 00000000 00:00 0
Rss:      900 kB
Anonymous:      900 kB
"""
    process = memory.footprint("VmPeak:  9000 kB\nVmHWM:\t 1000 kB\n", smaps)
    assert process == memory.Footprint(1000 * 1024, Counter({("00001000", "08:01", "42"): 32 * 1024}))
    assert memory.combined([process, process]) == (2000 - 32) * 1024


@pytest.mark.skipif(not memory.AVAILABLE, reason="needs Linux's /proc")
def test_peak_memory_counts_mapped_weights_once_and_memory_that_was_freed(tmp_path):
    weights = tmp_path / "weights"
    weights.write_bytes(b"w" * 96 * MB)
    with subprocess.Popen([sys.executable, "-c", TREE, weights], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tree:
        tree.stdout.readline()
        peak = memory.peak_bytes(tree.pid)
    interpreters = 48 * MB
    assert (96 + 64) * MB < peak < (96 + 64) * MB + interpreters


@pytest.mark.skipif("AVX2" not in machine.cpu_name(), reason="needs Linux and AVX2")
def test_the_ceilings_are_measured_with_the_instructions_of_the_race():
    found = ceilings.measure(1, avx2=True, megabytes=2)
    assert found.instructions == "256-bit vpmaddubsw"
    assert min(found.bytes_per_s, found.operations_per_s) > 0
    with pytest.raises(RaceError, match="usage"):
        ceilings.measure(0)
