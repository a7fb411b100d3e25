import gc
import os
import weakref
from functools import cache

import gguf
import pytest

from ollama_native import Model, ModelFileError, NotEnoughMemoryError, loading, machine
from ollama_native.native import core
from ollama_native.options import LoadOptions
from ollama_native.request import ModelSpec
from tests.formats.ggufs import write_gguf
from tests.models import COUNT
from tests.processes import python


@cache
def read(source):
    """The `gguf` package takes seconds over a real vocabulary."""
    reader = gguf.GGUFReader(source)
    return reader.tensors, {name: (field.contents(), field.types[:2]) for name, field in reader.fields.items()}


def rewritten(source, target, *, parts=1, **changes):
    """A copy of a model, with some metadata changed. Returns its first part."""
    tensors, fields = read(source)
    most = 0 if parts == 1 else len(tensors) // parts + 1
    writer = gguf.GGUFWriter(target, fields["general.architecture"][0], split_max_tensors=most)
    for name, (value, types) in fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            writer.add_key_value(name, changes.get(name, value), *types)
    for tensor in tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(target)[0]


def test_a_split_file_runs_where_it_lies(text_gguf, tmp_path):
    with Model(rewritten(text_gguf, tmp_path / "split.gguf", parts=3), temperature=0) as model:
        assert model.generate(COUNT, raw=True, num_predict=4).text == " 13,"


def test_a_type_that_our_kernels_leave_to_upstream_runs(tmp_path, embedding_gguf):
    core.quantize(str(embedding_gguf), str(tmp_path / "q4.gguf"), "Q4_0")
    core.quantize(str(embedding_gguf), str(tmp_path / "q8.gguf"), "Q8_0")
    with Model(embedding_gguf) as whole, Model(tmp_path / "q4.gguf") as q4, Model(tmp_path / "q8.gguf") as q8:
        expected = whole.embed("How do I fix the pump?")
        assert 0.9 < q4.embed("How do I fix the pump?") @ expected < q8.embed("How do I fix the pump?") @ expected


def test_a_header_that_would_abort_upstream_is_an_error(text_gguf, tmp_path, capfd):
    with pytest.raises(ModelFileError, match="cannot be loaded"):
        Model(
            rewritten(text_gguf, tmp_path / "bad.gguf", **{"llama.attention.head_count_kv": 0, "llama.block_count": 0})
        )
    assert capfd.readouterr().err == ""


def test_a_broken_jinja_template_fails_only_the_requests_that_need_it(text_gguf, tmp_path):
    path = rewritten(text_gguf, tmp_path / "bad.gguf", **{"tokenizer.chat_template": "{% if %}"})
    with Model(path, temperature=0, num_predict=4) as model:
        with pytest.raises(ValueError, match="chat template failed"):
            model.generate(COUNT)
        assert model.generate(COUNT, template="{{ .Prompt }}").text == " 13,"


@pytest.mark.parametrize(
    ("architecture", "message"),
    [("martian", 'unknown architecture "martian"'), ("clip", "is a projector"), ("llama", "key not found in model")],
)
def test_a_file_that_cannot_run_says_why(tmp_path, architecture, message):
    (path,) = write_gguf(tmp_path / "model.gguf", architecture=architecture)
    with pytest.raises(ModelFileError, match=message):
        Model(path)


def test_a_model_that_does_not_fit_says_what_to_lower(text_gguf, monkeypatch):
    monkeypatch.setattr(machine, "available_memory", lambda: 300_000_000)
    monkeypatch.setattr(machine, "spare_swap", lambda: 0)
    with pytest.raises(NotEnoughMemoryError, match=r"14\d MB for weights.* 300 MB is available; lower num_ctx"):
        Model(text_gguf, num_ctx=8192, num_gpu=0)
    Model(text_gguf, num_ctx=512, num_gpu=0).close()


def test_a_failed_load_is_freed_before_the_next_try(embedding_gguf, monkeypatch):
    tried = []

    class Weights:
        pass

    def load(*_):
        if tried:
            return tried[0]()
        weights = Weights()
        tried.append(weakref.ref(weights))
        # Its frame and the error hold each other, as in `contextlib` from Python 3.12 on.
        error = NotEnoughMemoryError("out of memory")
        raise error

    monkeypatch.setattr(loading, "_load", load)
    monkeypatch.setattr(loading.Planner, "back_off", lambda *_: True)
    gc.disable()
    try:
        assert loading.load(ModelSpec("model", (embedding_gguf,)), LoadOptions(num_gpu=0, num_thread=1)) is None
    finally:
        gc.enable()


def test_the_window_is_clamped_to_the_trained_length(embedding_gguf):
    with Model(embedding_gguf, num_ctx=100_000) as model:
        assert model.num_ctx == 512


def test_the_gpu_is_used_exactly_when_asked_for(text_gguf, request):
    with Model(text_gguf) as model, Model(text_gguf, num_gpu=0) as on_cpu:
        assert model.backend.startswith("CPU") != request.config.getoption("--gpu")
        assert on_cpu.backend.startswith("CPU")


@pytest.mark.parametrize("setting", [*core.kernel_sets(), "off", "fast"])
def test_one_variable_chooses_the_kernels(text_gguf, setting):
    script = f"""
        import ollama_native
        with ollama_native.Model({str(text_gguf)!r}, num_gpu=0, temperature=0) as model:
            print(model.backend, model.generate({COUNT!r}, raw=True, num_predict=8).text)
    """
    out, err = python(script, {"OLLAMA_NATIVE_KERNELS": setting}).communicate()
    if setting == "fast":
        assert 'OLLAMA_NATIVE_KERNELS is "fast"; on this CPU it can be' in err
    else:
        whose = "llama.cpp's" if setting == "off" else f"ollama-native {setting}"
        assert out == f"CPU, {whose} kernels  13, 14,\n"


def test_our_kernels_hold_the_weights_once(text_gguf):
    outline = core.Model([str(text_gguf)], dry_run=True)
    weights, _, _ = core.Context(outline, n_ctx=8, n_batch=8, n_seq=1, threads=1).memory()["CPU"]
    assert weights == pytest.approx(text_gguf.stat().st_size, rel=0.02)


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)}, 4),
        (
            {
                "proc/self/cgroup": "0::/a/b",
                "sys/fs/cgroup/a/b/cpu.max": "max 100",
                "sys/fs/cgroup/a/cpu.max": "250 100",
            },
            2,
        ),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "50 100"}, 1),
        (
            {
                "proc/self/cgroup": "3:cpu,cpuacct:/hidden",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "300",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100",
            },
            3,
        ),
    ],
)
def test_threads_follow_the_cores_that_can_be_used(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert machine.cores(write_tree(tmp_path, files)) == expected


def test_a_containers_memory_limit_binds(tmp_path):
    files = {
        "proc/self/cgroup": "0::/",
        "sys/fs/cgroup/memory.max": "900",
        "sys/fs/cgroup/memory.stat": "anon 200\nfile 600\nshmem 50",
    }
    assert machine.available_memory(write_tree(tmp_path, files)) == 650
    assert machine.spare_swap(tmp_path) == 0


def test_the_peak_outlasts_the_memory_and_is_not_the_parents():
    script = """
        from ollama_native import machine
        before = machine.peak_memory()
        data = b"x" * 50_000_000
        held = machine.private_memory()
        del data
        print(before, held - machine.private_memory(), machine.peak_memory())
    """
    before, freed, peak = map(int, python(script).communicate()[0].split())
    assert before < 50e6
    assert freed == pytest.approx(50e6, rel=0.05)
    assert peak - before == pytest.approx(50e6, rel=0.1)
