"""What only clients with no host do, on the real models."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import ollama_native
from ollama_native.client.local import LocalTransport
from tests.models import COUNT, TEXT_MODEL
from tests.processes import python

HEAVY = {"httpx", "numpy", "pydantic", "starlette", "typer", "ollama_native._core", "ollama_native.runtime.leases"}


def count_on(client=ollama_native, model=TEXT_MODEL, stream=False, **options):
    options = {"temperature": 0, "num_predict": 8, **options}
    return client.generate(model, COUNT, raw=True, stream=stream, options=options)


def output_of(script):
    with python(script) as process:
        output, errors = process.communicate()
    assert (process.returncode, errors) == (0, "")
    return output


@pytest.mark.parametrize(
    "script",
    [
        "from ollama_native import ResponseError",
        "from ollama_native.client.local import LocalTransport as T; assert T().call('tags')['models']; T().call('ps')",
        "import os; from ollama_native.client import probe; probe.ask(os.environ['OLLAMA_HOST'], 'tags')",
    ],
    ids=["import", "list", "probe"],
)
def test_importing_and_listing_load_little(store, script):
    assert not HEAVY & set(output_of(f"{script}; import sys; print(*sys.modules)").split())


def test_every_public_name_resolves_even_after_the_subpackages_are_imported():
    script = """
        import copy, ollama_native.chat
        from ollama_native import *
        print(chat.__name__, ollama_native.chat.__name__, ollama_native.list.__name__, list("a"), copy.copy(1))
    """
    assert output_of(script) == "chat chat list ['a'] 1\n"
    assert not hasattr(ollama_native, "nothing")


def test_all_clients_share_the_loaded_models(connect, store):
    count_on()
    client = connect()
    assert count_on(client).prompt_eval_cached_count > 0
    assert [m.model for m in client.ps().models] == [m.model for m in ollama_native.ps().models] != []


def test_threads_and_tasks_share_the_model(store):
    async def gather():
        return await asyncio.gather(*(count_on(ollama_native.AsyncClient(), num_predict=n) for n in range(1, 5)))

    with ThreadPoolExecutor(4) as threads:
        replies = threads.map(lambda limit: count_on(num_predict=limit), range(5, 9))
        replies = [*asyncio.run(gather()), *replies]
    assert [reply.response for reply in replies] == [" 13, 14,"[:limit] for limit in range(1, 9)]


def test_a_model_tells_what_computes_it(store):
    assert LocalTransport().info(TEXT_MODEL).num_ctx == 4096


def test_a_half_read_stream_does_not_block_a_reload(store):
    stream = count_on(stream=True)
    first = next(stream)
    assert count_on(num_ctx=256).response == first.response + "".join(part.response for part in stream)


def test_a_file_is_a_model_too(store, text_gguf):
    assert count_on(model=text_gguf).response == count_on(model=str(text_gguf)).response == " 13, 14,"
    ollama_native.generate(text_gguf, keep_alive=0)


def test_deleting_a_model_unloads_it(store):
    ollama_native.copy(TEXT_MODEL, "passing")
    ollama_native.generate("passing")
    assert "passing:latest" in [model.model for model in ollama_native.ps().models]
    ollama_native.delete("passing")
    assert "passing:latest" not in [model.model for model in ollama_native.ps().models]


def test_what_only_ollama_runs_asks_for_a_host(connect):
    with pytest.raises(ollama_native.ResponseError, match=r"systemone .* host .*501"):
        connect().systemone("m", "state", {})


def test_a_keyword_that_httpx_lacks_is_refused():
    with pytest.raises(TypeError, match="timeuot"):
        ollama_native.Client(timeuot=1)


@pytest.mark.parametrize(
    "ending",
    [
        "generate(options={'num_predict': 1})",
        "stream = generate(stream=True); next(stream)",
        "stream = generate(stream=True); next(stream); threading.Thread(target=drain, daemon=True).start()",
        "stream = asyncio.run(begin())",
    ],
    ids=["model open", "stream half read", "stream in a daemon thread", "async stream half read"],
)
def test_a_script_may_end_at_any_point(text_gguf, ending):
    script = f"""
        import asyncio, contextlib, functools, threading, ollama_native
        generate = functools.partial(ollama_native.generate, {TEXT_MODEL!r}, {COUNT!r}, raw=True)
        def drain():
            with contextlib.suppress(ollama_native.ResponseError):
                list(stream)
        async def begin():
            stream = await ollama_native.AsyncClient().generate({TEXT_MODEL!r}, {COUNT!r}, raw=True, stream=True)
            await anext(stream)
            return stream
        {ending}
        print("ended")
    """
    assert output_of(script) == "ended\n"
