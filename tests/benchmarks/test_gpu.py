import io
import json
import math
import signal
import subprocess
import sys
import tarfile
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import gguf
import numpy as np
import psutil
import pytest

from benchmarks.gpu import kit, model, plot, presets, steps, sweep, testing
from benchmarks.gpu.budget import OutOfTime, limited_to
from benchmarks.gpu.points import FIRST_TOKEN, HOST_MEMORY, NEW_TOKENS, THROUGHPUT, Point
from benchmarks.race import gpus, memory, models, servers
from benchmarks.race.contestants import LlamaServer, Ours, Rules, Setup
from benchmarks.race.errors import RaceError
from benchmarks.race.results import BASELINE, OURS, Results, Sample
from ollama_native import Model
from tests.gpu import simulated

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the benchmarks need POSIX")

TINY = model.SHAPES["tiny"]
ONE, MANY = Point(1, 128), Point(32, 128)
CUDA = SimpleNamespace(name="CUDA0", backend="CUDA", is_integrated=False, free_bytes=0)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("race")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(models, "OUTPUT", folder)
        for name in ("models", "contestants"):
            patch.setattr(f"benchmarks.race.{name}.STORE", folder / "store")
        yield model.stored("tiny")


def sweeper(tiny, folder, *, gpu=False):
    path = folder / "tiny.json"
    results = Results.load(path) if path.exists() else Results("CPU", 1, 1, "", "", {OURS: "", BASELINE: ""}, [])
    return sweep.Sweep(tiny, model.words(TINY), Rules(1, gpu=gpu), 1, results, path)


def test_the_large_shape_has_the_parameters_of_llama_8b_and_the_size_of_its_q4_k_m():
    tensors = [tensor for tensor, _ in model.tensors(model.SHAPES["8b"])]
    assert sum(math.prod(tensor.shape) for tensor in tensors) == 8_030_261_248
    assert round(sum(tensor.size for tensor in tensors) / 1e9, 1) == 4.9


def test_another_reader_finds_weights_of_the_planned_size_around_zero(tiny):
    sizes = {tensor.name: size for tensor, size in model.tensors(TINY)}
    matrices = [tensor for tensor in gguf.GGUFReader(tiny.gguf).tensors if len(tensor.shape) == 2]
    assert {tensor.tensor_type.name for tensor in matrices} == {"Q4_K", "Q6_K"}
    for tensor in matrices:
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        assert 0.65 < values.std() / sizes[tensor.name] < 1.5
        assert abs(values.mean()) < 0.03 * values.std()


def test_replies_run_to_their_limit_a_word_a_token_and_give_a_drafter_nothing(tiny):
    [job] = Point(4, 32).jobs(model.words(TINY), 1)
    with Model(tiny.gguf, num_thread=1, num_ctx=2048) as loaded:
        assert [len(loaded.tokenize(text)) for text in job.texts] == [32] * 4
        replies = loaded.generate(list(job.texts), raw=True, num_predict=200, seed=1, top_logprobs=1)
    assert [len(reply.text.split()) for reply in replies] == [200] * 4
    assert np.isfinite([each.logprob for reply in replies for each in reply.logprobs]).all()
    pairs = [pair for reply in replies for pair in pairwise(reply.text.split())]
    assert len(set(pairs)) > 0.98 * len(pairs)


def test_no_two_prompts_of_a_start_begin_alike():
    texts = [text for job in Point(64, 16).jobs(model.words(TINY), 4) for text in job.texts]
    assert len({text.split()[0] for text in texts}) == 256


def test_both_servers_get_the_same_cells(tiny):
    setup, rules = Setup(tiny, 32, MANY.cells), Rules(1, llama_server=Path("llama-server"))
    ours, peer = Ours(rules).launch(setup, 1), LlamaServer(rules).launch(setup, 1).command
    window = ours.client._load_options["num_ctx"]
    assert window > 128 + NEW_TOKENS
    assert window * int(ours.environment["OLLAMA_NUM_PARALLEL"]) == int(peer[peer.index("--ctx-size") + 1])


@pytest.mark.parametrize(("free_gib", "failure"), [(8, None), (0, "ran with only 0% of the model on the GPU")])
def test_our_server_is_measured_only_if_it_is_on_the_gpu(tiny, tmp_path, monkeypatch, free_gib, failure):
    device = simulated.Gpus(tmp_path, simulated.Gpu(free_bytes=free_gib << 30))
    for name, value in device.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(
        gpus, "ours", lambda: [SimpleNamespace(**{**vars(CUDA), "free_bytes": -device.use().held_bytes})]
    )
    work = sweeper(tiny, tmp_path, gpu=True)
    rate = work.throughput(Point(2, 16), Ours(work.rules))
    saved = Results.load(work.path)
    if failure:
        assert (rate, saved.samples) == (0, [])
        assert failure in saved.failures[0].reason
    else:
        figures = {Point.of(sample.row)[1]: sample.value for sample in saved.samples}
        assert figures[THROUGHPUT.title] == rate > 0
        assert figures["GPU memory"] > tiny.gguf.stat().st_size / 2e6
        assert (HOST_MEMORY.title in figures, saved.failures) == (memory.AVAILABLE, [])


def test_a_server_that_took_no_gpu_memory_is_refused_where_the_driver_would_show_it(tiny, tmp_path, monkeypatch):
    work = sweeper(tiny, tmp_path, gpu=True)
    monkeypatch.setattr(gpus, "ours", lambda: [CUDA])
    with pytest.raises(RaceError, match="took 0 MB of the GPU"):
        work._taken_bytes(0)
    monkeypatch.setattr(gpus, "ours", lambda: [SimpleNamespace(**{**vars(CUDA), "backend": "MTL"})])
    assert work._taken_bytes(0) == 0


@pytest.mark.parametrize(
    ("listed", "devices"),
    [
        ("  (none)", None),
        ("  BLAS: OpenBLAS (0 MiB, 0 MiB free)", None),
        ("  CUDA0: NVIDIA L4 (23034 MiB, 22000 MiB free)\n  Vulkan0: Intel(R) UHD (8000 MiB, 10 MiB free)", "CUDA0"),
        ("  Vulkan0: NVIDIA L4 (23034 MiB, 22000 MiB free)", "Vulkan0"),
    ],
)
def test_the_peer_is_held_to_a_gpu_or_refused(tiny, tmp_path, monkeypatch, listed, devices):
    (binary := tmp_path / "llama-server").write_text(f"#!/bin/sh\necho 'Available devices:\n{listed}'\n")
    binary.chmod(0o755)
    monkeypatch.setattr(gpus, "ours", lambda: [CUDA])
    peer = LlamaServer(Rules(1, gpu=True, llama_server=binary))
    if devices:
        assert f" --device {devices} " in " ".join(peer.launch(Setup(tiny, 1, 512), 1).command)
    else:
        with pytest.raises(RaceError, match="finds no GPU, and would run on the CPU"):
            peer.install()


def test_the_peer_keeps_the_switches_that_help_and_a_sweep_goes_on_where_it_ended(tiny, tmp_path, monkeypatch):
    starts = []

    def start(self, point, contestant, flags):
        starts.append(" ".join(flags))
        if len(starts) == 3:
            raise OutOfTime
        if "--kv-unified" in flags:
            raise RaceError("out of memory")
        values = {THROUGHPUT: 100 + 10 * len(flags), FIRST_TOKEN: 50 + len(flags)}
        return [Sample(point.row(key, tiny.title), contestant.title, 1, values[key], starts[-1]) for key in values]

    monkeypatch.setattr(sweep.Sweep, "_start", start)
    monkeypatch.setattr(gpus, "ours", lambda: [CUDA])
    peer = LlamaServer(Rules(1))
    with pytest.raises(OutOfTime):
        sweeper(tiny, tmp_path, gpu=True).tune(MANY, peer)
    for _ in range(2):
        sweeper(tiny, tmp_path, gpu=True).tune(MANY, peer)
    sampling = "--backend-sampling"
    assert starts == ["", sampling, *[f"{sampling} --kv-unified"] * 2, f"{sampling} --ubatch-size 2048"]

    results = Results.load(tmp_path / "tiny.json")
    assert [failure.reason for failure in results.failures] == [f"{MANY.title} ({starts[2]}): out of memory"]
    assert plot.curves(results, THROUGHPUT, by_clients=True)[BASELINE][32].median == 130
    assert plot.curves(results, FIRST_TOKEN, by_clients=True)[BASELINE][32].median == 50
    assert not plot.curves(results, THROUGHPUT, by_clients=False)
    results.samples += [replace(sample, contestant=OURS, value=2 * sample.value) for sample in results.samples]
    plot.draw(results, tmp_path / "plot.svg")
    assert "2.00×" in (tmp_path / "plot.svg").read_text()


def test_the_points_that_matter_most_come_first_and_none_comes_twice():
    assert sweep.points([1, 8, 32], [128, 512]) == [ONE, MANY, Point(8, 128), Point(1, 512)]


def test_the_peer_is_built_for_the_presets_gpus_and_for_this_cpu():
    options = presets.for_llama_server("jetpack-6")
    assert {"-DGGML_CUDA=ON", "-DCMAKE_CUDA_ARCHITECTURES=87", "-DGGML_HIP=OFF"} <= {*options}
    assert "-DGGML_NATIVE=ON" in presets.for_llama_server("vulkan")
    assert not any("VARIANTS" in option for option in presets.for_llama_server("vulkan"))
    assert [name for name in presets.names() if not presets.has_gpu(name)] == ["cpu"]


def test_the_command_starts_with_the_standard_library_alone():
    command = [sys.executable, "-S", "-m", "benchmarks.gpu", "--help"]
    assert "--minutes" in subprocess.run(command, cwd=kit.ROOT, capture_output=True, text=True, check=True).stdout


def test_the_time_limit_ends_a_child_of_another_session_that_will_not_stop(monkeypatch):
    monkeypatch.setattr("benchmarks.gpu.budget._GRACE_S", 0.1)
    program = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); print(flush=True); signal.pause()"
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, start_new_session=True) as child:
        child.stdout.readline()
        process = psutil.Process(child.pid)
        # Other tests' servers are children of this process too.
        monkeypatch.setattr(psutil.Process, "children", lambda *_, **__: [process])
        with pytest.raises(OutOfTime), limited_to(0.01):
            child.wait()
        assert not servers.is_alive(process)
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def test_results_of_other_settings_are_not_added_to(tmp_path):
    for _ in range(2):
        steps._check_unchanged(tmp_path, {"--threads": 1})
    with pytest.raises(RaceError, match=r"--threads changed .* --fresh"):
        steps._check_unchanged(tmp_path, {"--threads": 2})


def test_tests_go_on_after_a_crash_and_none_that_ended_runs_again(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tmp_path / "test_broken.py").write_text("import absent_package\n")
    (tmp_path / "test_some.py").write_text(
        "import os, pytest\n"
        "def test_done(): assert False\n"
        "def test_cut_short(): pass\n"
        "def test_crash(): os._exit(9)\n"
        "def test_wrong(): assert 1 == 2\n"
        "def test_offline(): os.environ['HF_HUB_OFFLINE'] and pytest.skip()\n"
    )
    earlier = {"test_some.py::test_done": "passed", "test_some.py::test_cut_short": "running"}
    (tmp_path / "tests.json").write_text(json.dumps(earlier))
    (tmp_path / "pytest.ini").touch()
    failures = testing.run(tmp_path, [str(tmp_path)])
    assert sorted(failures) == [
        "test_broken.py could not be imported",
        "test_some.py::test_crash crashed",
        "test_some.py::test_wrong failed",
    ]
    outcomes = json.loads((tmp_path / "tests.json").read_text())
    assert [outcomes[f"test_some.py::test_{name}"] for name in ("cut_short", "offline")] == ["passed", "skipped"]


def test_a_kit_rewrites_only_what_changed_and_nothing_outside_its_trees(tmp_path, monkeypatch):
    monkeypatch.delenv("OLLAMA_NATIVE_ARCHIVE", raising=False)
    for name, path in {"ROOT": tmp_path, "FOLDER": tmp_path / "kit", "UPSTREAM": tmp_path / "kit.tar"}.items():
        monkeypatch.setattr(kit, name, path)

    def unpack(**files):
        with tarfile.open(kit.UPSTREAM, "w") as tar:
            for name, content in files.items():
                member = tarfile.TarInfo(f"{kit.PATCHED}/{name}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
        kit.unpack()

    tree = tmp_path / kit.PATCHED
    unpack(same=b"1", changed=b"1")
    written_at = (tree / "same").stat().st_mtime_ns
    unpack(same=b"1", changed=b"2")
    assert ((tree / "same").stat().st_mtime_ns, (tree / "changed").read_bytes()) == (written_at, b"2")
    with pytest.raises(RaceError, match="is damaged"):
        unpack(**{"../pin.txt": b""})
