"""The routes that run a model. Replies are greedy, so their text and token counts are compared too."""

import pytest

from compat.comparison import ABSENT, POSITIVE, Ask, Otherwise, assert_same, observe, table
from compat.differences import BAD_NAME, CALLERS_FAULT, JSON_CHARSET, METRICS, PEAK_MEMORY, worded
from compat.models import EMBEDDER, MESSAGES, OUR_EMBEDDER, OUR_TEXT, QUESTION, SCHEMA, TEXT, TINY
from tests.chat.prompt_cases import CLOCK
from tests.models import COUNT

LONG = "word " * 600
TOO_LONG = worded("the input length exceeds the context length", "the input length exceeds the context length: 602 …")
USAGE = {
    "*.usage.prompt_tokens_details.cached_tokens": (ABSENT, int),
    "*.usage.completion_tokens_details.reasoning_tokens": (ABSENT, 0),
}
TWO = {"num_predict": 2}


def generate(status=200, differences=METRICS, **fields):
    return Ask("/api/generate", {"model": TEXT, "prompt": QUESTION, "stream": False} | fields, status, differences)


def chat(status=200, differences=METRICS, **fields):
    return Ask("/api/chat", {"model": TEXT, "messages": MESSAGES, "stream": False} | fields, status, differences)


def embed(status=200, differences=PEAK_MEMORY, **fields):
    return Ask("/api/embed", {"model": EMBEDDER, "input": "Hello world"} | fields, status, differences)


def embeddings(status=200, differences=None, **fields):
    return Ask("/api/embeddings", {"model": EMBEDDER, "prompt": "Hello world"} | fields, status, differences)


def completion(status=200, differences=JSON_CHARSET | USAGE, **fields):
    body = {"model": TEXT, "messages": MESSAGES, "temperature": 0, "max_tokens": 2} | fields
    return Ask("/v1/chat/completions", body, status, differences)


def text_completion(status=200, differences=JSON_CHARSET | USAGE, **fields):
    body = {"model": TEXT, "prompt": QUESTION, "temperature": 0, "max_tokens": 2} | fields
    return Ask("/v1/completions", body, status, differences)


def v1_embeddings(status=200, differences=JSON_CHARSET, **fields):
    return Ask("/v1/embeddings", {"model": EMBEDDER, "input": ["a", "b"]} | fields, status, differences)


def v1_worded(theirs, ours, param=None):
    return {"body.error.message": (theirs, ours)} | ({"body.error.param": (None, param)} if param else {})


_STOPPED_CONTEXT = {"body.context.30": (216, 4649)}
"""Ollama tokenises the space that is left of the last token, " France". We give that token."""

TEXTS = {
    "generate": generate(),
    "generate streams by default": generate(stream=None),
    "generate with our model": generate(model=OUR_TEXT),
    "generate to the end": generate(options={"num_predict": 20}),
    "raw": generate(prompt=COUNT, raw=True),
    "system": generate(system="Be brief."),
    "template": generate(template="Q: {{ .Prompt }}\nA:"),
    "context": generate(context=[1, 2, 3]),
    "stop": generate(200, METRICS | _STOPPED_CONTEXT, options={"stop": ["France"]}),
    "stop as a string": generate(500, Otherwise(200, '"stop"'), options={"stop": "France"}),
    "unknown option": generate(options=TWO | {"nothing": 1}),
    "logprobs": generate(logprobs=True, top_logprobs=1, options=TWO),
    "top_logprobs alone": generate(200, METRICS | {"body.logprobs.*": (ABSENT, ...)}, top_logprobs=1, options=TWO),
    "generate only loads": generate(200, None, prompt="", stream=True),
    "generate only renders": generate(200, None, _debug_render_only=True),
    "chat": chat(),
    "chat streams": chat(stream=True, logprobs=True, options=TWO),
    "chat with our model, spelt otherwise": chat(model=f"{OUR_TEXT.upper()}:latest"),
    "chat without thinking": chat(think=False, options=TWO),
    "chat only loads": chat(200, None, messages=[]),
    "chat only renders": chat(200, {"body.message.role": ("", "assistant")}, _debug_render_only=True),
    "schema": chat(
        200,
        METRICS
        | {"body.message.content": ('{\n…"city": "Paris"\n}', '{"city": "Paris"}'), "body.eval_count": (int, int)},
        format=SCHEMA,
        options={"num_predict": 20},
    ),
    "cut prompt": chat(
        200,
        METRICS
        | {
            "body.prompt_eval_count": (256, 130),
            "body.eval_duration": (ABSENT, POSITIVE),
            "body.prompt_truncated_count": (ABSENT, int),
        },
        messages=[{"role": "user", "content": LONG + QUESTION}],
        options=TWO,
    ),
    "cut prompt without shift": generate(
        200, Otherwise(400, "context length"), model=TINY, prompt=LONG, shift=False, options={"num_ctx": 64}
    ),
}

BAD_TEXTS = {
    "generate missing": generate(404, None, model="missing"),
    "generate unnamed": generate(404, None, model=""),
    "generate misnamed": generate(400, BAD_NAME, model="a b"),
    "chat missing": chat(404, None, model="missing"),
    "chat unnamed": chat(400, None, model=""),
    "chat misnamed": chat(400, BAD_NAME, model="a b"),
    "generate with an embedder": generate(
        400, worded('"…" does not support generate', "this model does not support generate: …"), model=EMBEDDER
    ),
    "chat with an embedder": chat(
        400, worded('"…" does not support chat', "this model does not support chat: …"), model=EMBEDDER
    ),
    "prompt's type": generate(400, worded("json: cannot unmarshal …", "prompt: …"), prompt=3),
    "raw with system": generate(400, None, raw=True, system="x"),
    "suffix": generate(400, worded("… does not support insert", "this model does not support insert: …"), suffix="x"),
    "think": chat(400, worded('"…" does not support thinking', "… does not support thinking: …"), think=True),
    "think's value": chat(400, None, think="x"),
    "tools": chat(400, worded("… does not support tools", "… does not support tools: …"), tools=[CLOCK]),
    "top_logprobs": generate(400, None, top_logprobs=21),
    "keep_alive": generate(400, worded('time: invalid duration "x"', "keep_alive: time: invalid …"), keep_alive="x"),
    "keep_alive's unit": generate(400, worded("time: missing unit …", "keep_alive: time: missing …"), keep_alive="5"),
    "keep_alive's type": generate(400, worded("Unsupported type: …", "keep_alive must be …"), keep_alive=True),
    "option's type": generate(
        500, CALLERS_FAULT | worded("… of type integer", "… of type integer, not 'x'"), options={"top_k": "x"}
    ),
    "format": generate(500, CALLERS_FAULT | worded("invalid format: …", "invalid format: 'xml'; …"), format="xml"),
    "template's syntax": generate(
        500, CALLERS_FAULT | worded("template: :1: missing …", "template error: line 1: …"), template="{{ if }}"
    ),
    "image": generate(400, worded("illegal base64 data at …", "images[0]: illegal base64 data"), images=["!"]),
    "cloud": generate(403, worded("ollama cloud is disabled: …", "… not of ollama-native"), model="x:cloud"),
}

VECTORS = {
    "embed": embed(),
    "embed with our model": embed(model=OUR_EMBEDDER),
    "dimensions": embed(input=["a", "b"], dimensions=4),
    "negative dimensions": embed(200, Otherwise(400, "dimensions"), dimensions=-1),
    "embed an empty text": embed(200, None, input=""),
    "embed no texts": embed(200, None, input=[]),
    "cut input": embed(200, PEAK_MEMORY | {"body.prompt_truncated_count": (ABSENT, 90)}, input=LONG),
    "uncut input": embed(400, TOO_LONG, input=LONG, truncate=False),
    "input's type": embed(400, worded("invalid input type", "invalid input type: …"), input=3),
    "embed tokens": embed(400, worded("invalid input type", "invalid input type: token ids …"), input=[1]),
    "embed missing": embed(404, None, model="missing"),
    "embed unnamed": embed(404, None, model=""),
    "embed with a text model": embed(200, Otherwise(501, "does not support embeddings"), model=TEXT),
    "embeddings": embeddings(),
    "embeddings of nothing": embeddings(prompt=""),
    "embeddings of too much": embeddings(500, CALLERS_FAULT | TOO_LONG, prompt=LONG),
    "embeddings missing": embeddings(404, model="missing"),
}

_ROLE_ONCE = {
    "body.[12].choices.0.delta.role": ("assistant", ABSENT),
    "body.2.choices.0.delta.content": ("", ABSENT),
    "body.2.choices.0.delta": (ABSENT, {}),
}
_NO_MODEL = JSON_CHARSET | {"body.error.param": (None, "model"), "body.error.code": (None, "model_not_found")}
_FOR_ANTHROPIC = JSON_CHARSET | {
    f"*.{key}": (ABSENT, str) for key in ("type", "display_name", "created_at", "lifecycle")
}
_NO_ZEROS = {"body.[012].usage.*": (0, ABSENT)}
_ONE_PAGE = {"body.has_more": (ABSENT, False), "body.first_id": (ABSENT, str), "body.last_id": (ABSENT, str)}
OPENAI = {
    "models": Ask("GET /v1/models", None, 200, _FOR_ANTHROPIC | _ONE_PAGE),
    "one model": Ask(f"GET /v1/models/{TINY}", None, 200, _FOR_ANTHROPIC),
    "one model missing": Ask("GET /v1/models/missing", None, 404, _NO_MODEL),
    "completion": completion(),
    "completion streams": completion(200, _ROLE_ONCE, stream=True),
    "streamed usage": completion(200, _ROLE_ONCE | USAGE, stream=True, stream_options={"include_usage": True}),
    "completion's logprobs": completion(logprobs=True, top_logprobs=1),
    "completion's stop": completion(stop="France", max_tokens=6),
    "max_completion_tokens": completion(
        200,
        JSON_CHARSET
        | USAGE
        | {
            "body.choices.0.message.content": ("The capital of France is Paris", "The capital"),
            "body.usage.completion_tokens": (6, 2),
            "body.usage.total_tokens": (33, 29),
        },
        max_tokens=None,
        max_completion_tokens=2,
    ),
    "n": completion(
        200,
        JSON_CHARSET
        | USAGE
        | {"body.choices.1.*": (ABSENT, ...), "*.completion_tokens": (2, 4), "*.total_tokens": (29, 31)},
        n=2,
    ),
    "completion missing": completion(404, _NO_MODEL, model="missing"),
    "no messages": completion(400, v1_worded("[] is too short - 'messages'", "messages: …", "messages"), messages=[]),
    "content's type": completion(
        400,
        v1_worded("invalid message content type: …", "messages[0].content: …", "messages[0].content"),
        messages=[{"role": "user", "content": 3}],
    ),
    "no body": Ask("/v1/chat/completions", b"", 400, v1_worded("EOF", "missing request body")),
    "text completion": text_completion(),
    "text completion streams": text_completion(200, None, stream=True),
    "text completion's usage": text_completion(
        200, USAGE | _NO_ZEROS, stream=True, stream_options={"include_usage": True}
    ),
    "text completion of a list": text_completion(400, Otherwise(200, '"index":1'), prompt=["a", "b"]),
    "text completion of nothing": text_completion(200, Otherwise(400, "must not be empty"), prompt=""),
    "text completion missing": text_completion(404, _NO_MODEL, model="missing"),
    "v1 embeddings": v1_embeddings(),
    "v1 dimensions": v1_embeddings(dimensions=3),
    "v1 empty text": v1_embeddings(200, Otherwise(400, "must not be empty"), input=""),
    "v1 no texts": v1_embeddings(400, v1_worded("invalid input", "invalid input: …", "input"), input=[]),
    "v1 embeddings missing": v1_embeddings(404, _NO_MODEL, model="missing"),
}


@table(TEXTS)
def test_text(both, ask):
    both.check(ask)


@table(BAD_TEXTS)
def test_bad_request_for_text(both, ask):
    both.check(ask)


@table(VECTORS)
def test_vectors(both, ask):
    both.check(ask)


@table(OPENAI)
def test_openai(both, ask):
    both.check(ask)


def test_the_comparison_misses_no_change_to_a_real_reply(both):
    ask = chat(stream=True, options=TWO)
    theirs, ours = (observe(ask.send(side)) for side in both)
    ours.pop("body.last.prompt_eval_cached_count", None)
    assert_same(theirs, ours, METRICS)
    for path, value in ours.items():
        dropped = {key: ours[key] for key in ours if key != path}
        for changed in dropped, ours | {path: [value]}:
            with pytest.raises(AssertionError, match=path.rpartition(".")[2]):
                assert_same(theirs, changed, METRICS)
    with pytest.raises(AssertionError, match="extra"):
        assert_same(theirs, ours | {"body.extra": 1}, METRICS)
    with pytest.raises(AssertionError, match="peak_memory"):
        assert_same(theirs | {"body.last.peak_memory": ours["body.last.peak_memory"]}, ours, METRICS)
