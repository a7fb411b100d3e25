import inspect
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import ollama
import pytest

import ollama_native
from tests.models import COUNT, EMBEDDING_MODEL, TEXT_MODEL
from tests.processes import python

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
GREEDY = {"temperature": 0, "num_predict": 12}


@pytest.fixture(scope="module")
def models(text_gguf, embedding_gguf):
    yield
    for name in (TEXT_MODEL, EMBEDDING_MODEL):
        ollama_native.generate(name, keep_alive=0)


def count_on(model=TEXT_MODEL, stream=False, **options):
    return ollama_native.generate(model, COUNT, raw=True, stream=stream, options={**GREEDY, **options})


def output_of(script):
    with python(script) as process:
        output, errors = process.communicate()
    assert (process.returncode, errors) == (0, "")
    return output


def test_importing_the_package_loads_little():
    modules = set(output_of("import sys, ollama_native; print(*sys.modules)").split())
    assert not modules & {"numpy", "pydantic", "starlette", "typer", "ollama_native._core"}


def test_every_public_name_resolves_even_after_the_subpackages_are_imported():
    script = """
        import ollama_native.chat, ollama_native
        print(*(getattr(ollama_native, name).__name__ for name in ollama_native.__all__))
    """
    assert output_of(script).split() == ollama_native.__all__
    assert set(ollama_native.__all__) <= set(dir(ollama_native))
    assert not hasattr(ollama_native, "nothing")


@pytest.mark.parametrize("name", ["chat", "generate", "embed", "pull"])
def test_the_functions_take_the_ollama_packages_arguments(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters.values() for module in (ollama_native, ollama))
    assert [(p.name, p.kind, p.default) for p in ours] == [(p.name, p.kind, p.default) for p in theirs]


def test_a_reply_reads_like_the_ollama_packages(models):
    ours = ollama_native.chat(TEXT_MODEL, QUESTION, options=GREEDY, logprobs=True, top_logprobs=1)
    theirs = ollama.ChatResponse(**ours.model_dump(exclude_unset=True))
    assert "Paris" in ours.message.content
    assert ours["message"]["content"] == ours.get("message").get("content") == ours.message.content
    assert theirs.model_dump().items() <= ours.model_dump().items()
    for key in ("content", "tool_calls", "nothing"):
        assert (key in ours.message, ours.message.get(key, 1)) == (key in theirs.message, theirs.message.get(key, 1))
    with pytest.raises(KeyError):
        ours.message["tool_calls"]


def test_a_stream_joins_to_the_whole_reply(models):
    *parts, last = count_on(stream=True)
    assert "".join(part.response for part in parts) == count_on().response == " 13, 14, 15,"
    assert not any(part.done for part in parts)
    assert (last.done, last.done_reason, last.eval_count) == (True, "length", 12)


def test_a_conversation_takes_either_packages_objects_as_they_were_at_the_call(models):
    messages = [ollama.Message(**QUESTION[0])]
    messages.append(ollama_native.chat(TEXT_MODEL, messages, options=ollama.Options(**GREEDY)).message)
    messages.append({"role": "user", "content": "What is the capital of Italy?"})
    parts = ollama_native.chat(TEXT_MODEL, messages, options=GREEDY, stream=True)
    messages.clear()
    parts = list(parts)
    assert "Rome" in "".join(part.message.content for part in parts)
    assert parts[-1].prompt_eval_cached_count > 0


def test_a_file_is_a_model_too(models, text_gguf):
    assert count_on(text_gguf).response == count_on(str(text_gguf)).response == " 13, 14, 15,"


def test_threads_share_the_model(models):
    with ThreadPoolExecutor(6) as threads:
        replies = threads.map(lambda limit: count_on(num_predict=limit).response, range(1, 7))
        assert list(replies) == [" 13, 1"[:limit] for limit in range(1, 7)]


def test_a_half_read_stream_does_not_block_a_reload(models):
    stream = count_on(stream=True)
    first = next(stream)
    assert count_on(num_ctx=256).response == first.response + "".join(part.response for part in stream)


def test_an_empty_request_loads_or_unloads(models):
    count_on()
    assert [part.done_reason for part in ollama_native.chat(TEXT_MODEL, stream=True)] == ["load"]
    assert count_on().prompt_eval_cached_count > 0
    assert ollama_native.generate(TEXT_MODEL, keep_alive=0).done_reason == "unload"
    assert count_on().prompt_eval_cached_count is None


def test_embeddings_are_lists_of_unit_vectors(models):
    reply = ollama_native.embed(EMBEDDING_MODEL, ("a", "b"), dimensions=64)
    assert [(type(v), len(v), math.hypot(*v)) for v in reply["embeddings"]] == [(list, 64, pytest.approx(1))] * 2
    assert reply.model_dump().keys() == ollama.EmbedResponse.model_fields.keys()
    assert ollama_native.embed(EMBEDDING_MODEL, "").embeddings == []


@pytest.mark.parametrize(
    ("call", "status", "reason"),
    [
        (lambda: ollama_native.chat("nope", QUESTION), 404, "model 'nope' not found"),
        (lambda: ollama_native.generate(prompt="hi"), 404, "model '' not found"),
        (lambda: count_on(temperature=-1), 400, "temperature"),
        (lambda: ollama_native.chat(TEXT_MODEL, "hi"), 400, "messages"),
        (lambda: ollama_native.embed(EMBEDDING_MODEL, [1]), 400, "send text"),
        (lambda: ollama_native.generate(TEXT_MODEL, "hi", images=["nowhere.png"]), 400, "nowhere.png"),
        (lambda: ollama_native.pull("nope"), 400, "cannot pull"),
    ],
)
def test_a_failure_is_a_response_error(call, status, reason):
    with pytest.raises(ollama_native.ResponseError) as raised:
        call()
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.status_code, reason in error.error) == (status, True)
    assert str(error) == str(ollama.ResponseError(error.error, status))


def test_a_stream_raises_when_it_is_read(models):
    stream = ollama_native.chat(EMBEDDING_MODEL, QUESTION, stream=True)
    with pytest.raises(ollama_native.ResponseError, match="status code: 400"):
        next(stream)


@pytest.mark.parametrize(
    "ending",
    [
        "generate(options={'num_predict': 1})",
        "stream = generate(stream=True); next(stream)",
        "stream = generate(stream=True); next(stream); threading.Thread(target=drain, daemon=True).start()",
    ],
    ids=["model open", "stream half read", "stream in a daemon thread"],
)
def test_a_script_may_end_at_any_point(text_gguf, ending):
    script = f"""
        import contextlib, functools, threading, ollama_native
        generate = functools.partial(ollama_native.generate, {TEXT_MODEL!r}, {COUNT!r}, raw=True)
        def drain():
            with contextlib.suppress(ollama_native.ResponseError):
                list(stream)
        {ending}
        print("ended")
    """
    assert output_of(script) == "ended\n"
