"""The engine's GPU paths through the real llama.cpp, on a simulated GPU. Replies must be those of the CPU alone."""

import pickle
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from ollama_native import Model
from ollama_native.engine.gpu import passes, widths
from ollama_native.engine.scheduler import Scheduler
from ollama_native.native import core
from tests.engine.steps import make_drafts_free
from tests.gpu.simulated import Gpu, Gpus
from tests.processes import python
from tests.test_architectures import GREEDY, alone, assert_close, text, write_model

PROMPTS = [f"{text(60, 0)}{client}{text(9 * client, client)}" for client in range(6)]
OPTIONS = [{"num_predict": length} for length in (20, 3, 20, 3, 12, 20)]
"""The short replies leave gaps between the slots of the others."""
OPTIONS[2]["format"] = {"type": "array", "items": {"type": "integer"}, "minItems": 9}


def in_child(tmp_path, gpu, env, task, *arguments):
    """The result of a function of this file."""
    gpus, result = Gpus(tmp_path, gpu), tmp_path / "result"
    script = f"""
        import pickle, pytest
        from tests.gpu.test_engine import {task.__name__} as task
        with pytest.MonkeyPatch.context() as patches, open({str(result)!r}, "wb") as file:
            pickle.dump(task(patches, *{arguments!r}), file)
    """
    with python(script, gpus.env | env, stderr=subprocess.STDOUT) as child:
        output = child.communicate()[0]
    assert child.returncode == 0, output
    assert gpus.use().products
    return pickle.loads(result.read_bytes())


def watch_contexts(patches):
    """A list that gets the context of each batch."""
    contexts, process = [], core.Context.process
    patches.setattr(core.Context, "process", lambda context, batch: contexts.append(context) or process(context, batch))
    return contexts


def serve_a_crowd(patches, path, num_gpu):
    """Twice, so that the second time has prefixes and drafts."""
    make_drafts_free(patches)
    patches.setattr(passes, "PASS_PAIRS", 0)
    patches.setattr(widths, "CHANGE_STEPS", 0.1)
    contexts, replies = watch_contexts(patches), []
    with Model(path, num_thread=2, num_gpu=num_gpu, num_batch=128) as model, ThreadPoolExecutor(6) as clients:
        for _ in range(2):
            replies += clients.map(lambda prompt, own: model.generate(prompt, **GREEDY | own), PROMPTS, OPTIONS)
    return replies, "split" if contexts[0].is_split else "lists" if contexts[0].lists_cells else "mask"


SIX = {"OLLAMA_NUM_PARALLEL": "6"}
NO_LISTS = Gpu(row_lists=False)


@pytest.mark.parametrize(
    ("family", "gpu", "env", "num_gpu", "layout"),
    [
        ("gemma2", Gpu(), SIX, -1, "lists"),
        ("gemma2", NO_LISTS, SIX, -1, "split"),
        ("qwen3moe", NO_LISTS, SIX, 2, "split"),
        ("gpt2", Gpu(flash_attention=False), SIX, -1, "split"),
        ("gpt2", NO_LISTS, {}, -1, "mask"),
        ("gpt2", NO_LISTS, SIX | {"OLLAMA_NATIVE_PROMPT_CACHE": "10MB"}, -1, "mask"),
        ("lfm2", NO_LISTS, SIX, -1, "mask"),
    ],
    ids=["lists", "split", "split in part", "split without flash", "one window", "saved prompts", "recurrent"],
)
def test_a_crowd_gets_the_replies_of_the_cpu_in_each_layout(tmp_path, family, gpu, env, num_gpu, layout):
    path = write_model(tmp_path / "model.gguf", family)
    env = env | {"OLLAMA_NATIVE_PROMPT_CACHE_DIR": str(tmp_path / "prompts")}
    replies, found = in_child(tmp_path, gpu, env, serve_a_crowd, str(path), num_gpu)
    assert found == layout
    assert replies[2].text.startswith("[")
    assert all(reply.cached_tokens for reply in replies[len(PROMPTS) :])
    expected = [alone(path, prompt, **own) for prompt, own in zip(PROMPTS, OPTIONS, strict=True)]
    for reply, wanted in zip(replies, expected * 2, strict=True):
        assert_close(reply, wanted)


def draft_a_reply(patches, path):
    """The run of each step, as its length and its padding, and how many of the steps llama.cpp built no graph for."""
    make_drafts_free(patches)
    contexts, steps, commit = watch_contexts(patches), [], Scheduler.commit

    def recorded(scheduler, runs):
        steps.append((runs[0].length, runs[0].padding))
        commit(scheduler, runs)

    patches.setattr(Scheduler, "commit", recorded)
    with Model(path, num_thread=1) as model:
        for _ in range(2):
            model.generate("a", **GREEDY | {"num_predict": 100, "draft_num_predict": 5})
    return steps, contexts[0].reused_graphs()


def test_llama_cpp_reuses_its_graph_for_drafts_that_are_padded_alike(tmp_path):
    steps, reused = in_child(tmp_path, Gpu(), {}, draft_a_reply, str(write_model(tmp_path / "m", "qwen3moe")))
    alike = [(before, after) for before, after in pairwise(steps) if before[0] == after[0]]
    assert any(before[1] != after[1] for before, after in alike)
    assert reused == len(alike) > 0.9 * len(steps)


def count_progress(_patches, path):
    context = core.Context(core.Model([path], gpus=[("Sim0", 3)]), n_ctx=256, n_batch=8, n_seq=1, threads=1)
    batch = core.Batch()
    batch.add(0, [5], 0)
    assert context.process(batch)
    counts = [context.computed_nodes()]
    for _ in range(2):
        context.wait()
        counts.append(context.computed_nodes())
    return counts


def test_a_batch_counts_as_progress_once_the_gpu_has_finished_it(tmp_path):
    queued, finished, idle = in_child(tmp_path, Gpu(), {}, count_progress, str(write_model(tmp_path / "m", "gpt2")))
    assert queued + 1 == finished == idle
