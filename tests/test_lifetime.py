"""What a model leaves behind, each case in a process of its own."""

import sys

import pytest

from tests.processes import PATIENCE_S, python


def output_of(script, **env):
    with python(script, env) as process:
        out, err = process.communicate(timeout=4 * PATIENCE_S)
    assert (process.returncode, err) == (0, "")
    return out


def test_loading_a_model_imports_no_library_that_only_converting_needs(embedding_gguf):
    script = f"import sys, ollama_native; ollama_native.Model({str(embedding_gguf)!r}).embed('a'); print(*sys.modules)"
    assert not {"ml_dtypes", "huggingface_hub", "httpx"} & set(output_of(script).split())


@pytest.mark.parametrize("loads", [8, pytest.param(20, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("ending", ["model.close(); kept.append(model)", "del model"])
def test_loading_again_and_again_does_not_grow_the_process(text_gguf, ending, loads):
    script = f"""
        import psutil, ollama_native
        kept = []
        for _ in range({loads}):
            model = ollama_native.Model({str(text_gguf)!r}, num_ctx=512)
            model.generate("Hello", num_predict=2)
            {ending}
            print(psutil.Process().memory_info().rss, psutil.Process().num_threads())
    """
    sizes, threads = zip(*(map(int, line.split()) for line in output_of(script).splitlines()), strict=True)
    # One leaked model would be 145 MB.
    assert min(sizes[-3:]) < max(sizes[:4]) + 20e6
    assert min(threads[-3:]) <= max(threads[:4])


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize(
    "ending",
    [
        "pass",
        "stream = model.generate('Tell a story.', stream=True); next(stream)",
        "threading.Thread(target=read_for_ever, daemon=True).start(); started.wait()",
    ],
)
def test_a_script_may_end_with_a_model_at_work(text_gguf, isolate, ending):
    script = f"""
        import contextlib, threading, ollama_native
        model = ollama_native.Model({str(text_gguf)!r}, isolate={isolate})
        started = threading.Event()
        def read_for_ever():
            with contextlib.suppress(ollama_native.ClosedError):
                while True:
                    model.tokenize("word " * 2000)
                    started.set()
        {ending}
        print("end")
    """
    assert output_of(script) == "end\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs a fork that is safe beside threads")
def test_a_forked_child_gets_an_error_and_the_parent_goes_on(text_gguf):
    script = f"""
        import os, sys, warnings, ollama_native
        warnings.simplefilter("ignore", DeprecationWarning)
        model = ollama_native.Model({str(text_gguf)!r}, num_gpu=0)
        if os.fork() == 0:
            try:
                model.generate("a")
            except ollama_native.ClosedError as error:
                print(error)
            sys.exit()
        print(os.wait()[1], model.generate("a", num_predict=1).generated_tokens)
    """
    assert output_of(script) == "a model cannot be used after fork; load it in the child process\n0 1\n"
