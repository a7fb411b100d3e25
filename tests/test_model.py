"""What a loaded model tells the server, beyond what `Model` shows."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from ollama_native import InvalidRequestError, loading
from ollama_native.model import LoadedModel
from ollama_native.options import LoadOptions
from ollama_native.request import EmbedRequest, Message, ModelSpec, Preset, Question, Request
from ollama_native.streams import events
from tests.formats import vocabularies
from tests.formats.checkpoints import convert, tiny_llama

BRIEF = {"num_predict": 2, "temperature": 0}


def load(path, num_ctx=128):
    return closing(LoadedModel(ModelSpec("model", (path,)), LoadOptions(num_ctx=num_ctx)))


@pytest.fixture(scope="module")
def host(text_gguf):
    with load(text_gguf) as host:
        yield host


def last(host, request):
    return list(events(host, request))[-1]


def rendered(host, request):
    return last(host, replace(request, render_only=True)).value.text


def tokens(host, text):
    return last(host, Question("tokenize", text)).value


def test_one_long_prompt_is_cut_and_says_by_how_much_or_is_refused(host):
    request = Request("The quick brown fox jumps over the lazy dog. " * 34, options=BRIEF)
    done, length = last(host, request), len(tokens(host, rendered(host, request)))
    assert done.prompt_tokens <= 128
    assert done.prompt_tokens + done.truncated_tokens == length > 360
    with pytest.raises(InvalidRequestError, match=f"exceeds the context length: {length} tokens in 128"):
        last(host, replace(request, truncate=False))


def test_a_long_history_loses_its_oldest_turns_and_says_by_how_much(host):
    turns = [Message(role, f"This is turn {number}.") for number in range(1, 12) for role in ("user", "assistant")]
    system = Message("system", "Be brief.")
    request = Request(messages=(system, *turns[:-1]), options=BRIEF)
    whole = replace(request, truncate=False)
    kept = rendered(host, request)
    assert kept == rendered(host, replace(whole, messages=(system, *turns[-10:-1])))
    done = last(host, request)
    assert done.prompt_tokens == len(tokens(host, kept)) <= 128
    assert done.prompt_tokens + done.truncated_tokens == len(tokens(host, rendered(host, whole)))


@pytest.mark.parametrize(("num_keep", "kept"), [(0, 0), (4, 4), (20, 20), (-1, 126)])
def test_num_keep_spares_the_start_of_a_prompt(host, num_keep, kept):
    text = "".join(f" {number}" for number in range(100, 150))
    request = Request(text, template="{{ .Prompt }}", options=BRIEF | {"num_keep": num_keep})
    done, whole = last(host, request), tokens(host, text)
    assert list(done.context[: done.prompt_tokens]) == whole[:kept] + whole[-((128 - kept + 1) // 2) :]


def test_a_context_holds_no_bos_and_continues_the_conversation(tmp_path):
    folder = tiny_llama(tmp_path / "tiny")
    letter = vocabularies.byte_level(folder, wrap="<s> $A").token_to_id("a")
    preset = Preset("[{{ .Prompt }}]", options=BRIEF | {"logit_bias": {letter: 100}})
    with load(convert(folder)) as host:
        first = last(host, Request("fox", preset=preset))
        assert [1, *first.context] == [*tokens(host, "[fox]"), letter, letter]
        assert rendered(host, Request("dog", preset=preset, context=first.context)) == "[fox]aa[dog]"
        assert last(host, Request("fox", preset=preset, raw=True)).context == ()


def test_the_last_event_carries_the_peak_of_memory(host, text_gguf):
    assert last(host, Request("a", options=BRIEF)).peak_memory > text_gguf.stat().st_size / 2
    assert last(host, Question("info")).value.size_bytes > text_gguf.stat().st_size / 2


def test_embeddings_report_their_cut(embedding_gguf):
    with load(embedding_gguf, 16) as host:
        embedded = last(host, EmbedRequest(("pump " * 20, "pump"), legacy=True))
    assert (embedded.prompt_tokens, embedded.truncated_tokens) == (19, 6)
    assert embedded.peak_memory > 0
    assert np.linalg.norm(embedded.vectors, axis=1) == pytest.approx([1, 1])


def test_legacy_vectors_keep_their_length_for_a_bert_without_wordpiece(embedding_gguf):
    spec, options = ModelSpec("model", (embedding_gguf,)), LoadOptions(num_ctx=16)
    loaded = loading.load(spec, options)
    loaded = replace(loaded, metadata={**loaded.metadata, "tokenizer.ggml.model": "t5"})
    with closing(LoadedModel(spec, options, loaded)) as host:
        (unit,), (legacy,) = (last(host, EmbedRequest(("pump",), legacy=each)).vectors for each in (False, True))
    assert np.linalg.norm(legacy) > 2
    np.testing.assert_allclose(legacy / np.linalg.norm(legacy), unit, atol=1e-6)
