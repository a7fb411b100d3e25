"""The soak's judge passes a sound run, and fails each kind of unsound one."""

from dataclasses import replace

import pytest

from benchmarks.soak import answers
from benchmarks.soak.judge import judge
from benchmarks.soak.record import Case, Ending, Exchange, Fault, Life, Record, Refusal, Reply, Sample
from benchmarks.soak.watch import note_listed

DIED = "the worker process stopped unexpectedly (signal 9)"


def samples(start, stop, megabytes=0, descriptors=0, threads=0):
    """It takes 100 MB in its first minute, and then grows by so much in each."""
    return [
        Sample(at, int(min(at - start, 60) / 60 * 1e8 + megabytes * 1e6 * at / 60), 70 + descriptors * at // 60, count)
        for at in range(start, stop, 10)
        for count in [9 + threads * at // 60]
    ]


def asked(at, model="a", **outcome):
    return replace(Exchange("chat", model, "chat", True, "reads", at, at + 2, 200), **outcome)


@pytest.fixture
def record():
    return Record(
        began_at=0,
        ended_at=1800,
        exchanges=[
            asked(10),
            asked(10, "b", manner="stalls"),
            asked(20, status=0, manner="leaves"),
            asked(30, kind="bad", status=400, error="no"),
            asked(99, error=DIED),
            asked(115, "b", status=500, error="the worker process hung"),
        ],
        faults=[Fault("SIGKILL", "a", 2, 100), Fault("SIGSTOP", "b", 3, 100)],
        server=Life(1, 0, samples=samples(0, 1800)),
        workers=[
            Life(2, 1, 100.2, "a", True),
            Life(3, 1, 120, "b", True),
            Life(4, 101, 1810, "a", True, samples(101, 1800)),
            Life(5, 121, 300, "b", True),
            Life(6, 400, 1810, "b", True),
        ],
        ending=Ending(["a", "b"], ["b", "a"], (9, 9), 0, [], "listening"),
    )


def failed(record):
    return [check.title for check in judge(record, lasting=True) if check.failures]


def test_a_sound_run_passes(record):
    assert failed(record) == []
    figures = {check.title: check.figures for check in judge(record, lasting=True)}
    assert figures["Answers"] == "6 requests: 2 right, 1 rightly refused, 1 abandoned"
    assert figures["Pressure"] == "1 evictions for memory, 1 of them reloaded"


@pytest.mark.parametrize(
    "exchange",
    [
        pytest.param(asked(50, status=500, error=DIED), id="before the fault"),
        pytest.param(asked(110, error=DIED), id="after the worker's end"),
        pytest.param(asked(99, "c", kind="bad", status=500, error=DIED), id="on another model"),
        pytest.param(asked(99, status=500, error="KeyError: 3"), id="another cause"),
        pytest.param(asked(99, status=503, error=DIED), id="another status"),
    ],
)
def test_an_error_needs_a_fault_that_explains_it(record, exchange):
    record.exchanges.append(exchange)
    assert failed(record) == ["Errors"]


def test_a_fault_excuses_no_wrong_answer_or_hang(record):
    record.exchanges.append(asked(99, flaw="hung"))
    assert failed(record) == ["Answers"]


def test_a_frozen_worker_must_be_ended(record):
    record.workers[1].ended_at = None
    del record.exchanges[-1]
    assert failed(record) == ["Errors"]


@pytest.mark.parametrize("leak", ["megabytes", "descriptors", "threads"])
def test_a_leak_of_one_a_minute_shows(record, leak):
    record.server.samples = samples(0, 1800, **{leak: 1})
    record.workers[2].samples = samples(101, 1800, **{leak: 1})
    assert failed(record) == ["Server", "Worker of a"]


def test_memory_may_settle_but_not_creep(record):
    record.server.samples = samples(0, 1800, megabytes=0.1)
    assert failed(record) == []
    record.server.samples = samples(0, 1800, megabytes=0.25)
    assert failed(record) == ["Server"]


def test_some_worker_must_live_long_enough_to_show_a_leak(record):
    record.workers[2].samples = samples(101, 900)
    assert failed(record) == ["Workers"]


@pytest.mark.parametrize(
    ("change", "title"),
    [
        ({"workers": ["a"]}, "/api/ps"),
        ({"workers": ["a", "b", None]}, "/api/ps"),
        ({"workers": ["a", "a"]}, "/api/ps"),
        ({"idle_descriptors": (9, 10)}, "Clean end"),
        ({"status": None}, "Clean end"),
        ({"survivors": [4]}, "Clean end"),
        ({"log": "Traceback (most recent call last):"}, "Clean end"),
    ],
)
def test_the_end_must_be_clean(record, change, title):
    assert failed(replace(record, ending=replace(record.ending, **change))) == [title]


def test_a_worker_that_was_not_seen_to_load_is_known_by_elimination():
    lives = [Life(1, 0, model="a"), Life(2, 1), Life(3, 2)]
    note_listed(lives, ["a"])
    assert [life.model for life in lives] == ["a", None, None]
    note_listed(lives, ["a", "b"])
    assert [(life.model, life.listed) for life in lives] == [("a", True), ("b", True), (None, False)]


def test_a_run_without_pressure_shows_nothing(record):
    assert failed(replace(record, workers=record.workers[:4])) == ["Pressure"]
    assert failed(replace(record, exchanges=record.exchanges[:4])) == ["Pressure"]
    assert failed(replace(record, exchanges=[*record.exchanges, asked(99, kind="long", error=DIED)])) == ["Pressure"]
    assert "Answers" in failed(replace(record, exchanges=[]))


CHAT = Case("chat", "a", ("chat",))
ALONE = Reply("One two", prompt_tokens=9, generated_tokens=2, finished=True)
SCHEMA = {"type": "object", "required": ["n"]}


@pytest.mark.parametrize(
    "change",
    [{"text": "One too"}, {"prompt_tokens": 8}, {"generated_tokens": 3}, {"cut_short": True}, {"finished": False}],
)
def test_an_answer_must_equal_the_one_alone(change):
    assert answers.flaw(CHAT, 200, ALONE, ALONE) is None
    assert answers.flaw(CHAT, 200, replace(ALONE, **change), ALONE)


def test_a_part_of_an_answer_must_be_its_start():
    assert answers.flaw(CHAT, 200, Reply("One"), ALONE, left=True) is None
    assert answers.flaw(CHAT, 200, Reply("One", error=DIED), ALONE) is None
    assert answers.flaw(CHAT, 200, Reply("two"), ALONE, left=True)
    assert answers.flaw(CHAT, 200, Reply("two", error=DIED), ALONE)


@pytest.mark.parametrize("vectors", [[[0.6, 0.801]], [[0.6, None]], [[0.6]], [], [[0.6, 0.8]] * 2])
def test_vectors_must_equal_those_alone(vectors):
    case, alone = replace(CHAT, texts=("a",)), Reply(vectors=[[0.6, 0.8]], finished=True)
    assert answers.flaw(case, 200, replace(alone, vectors=[[0.60000002, 0.8]]), alone) is None
    assert answers.flaw(case, 200, replace(alone, vectors=vectors), alone)


def test_a_schema_is_checked_even_with_no_answer_to_compare():
    def flaw(text="", calls=(), **case):
        return answers.flaw(replace(CHAT, **case), 200, Reply(text, list(calls), finished=True), None)

    assert flaw('{"n": 1}', schema=SCHEMA) is None
    assert "breaks its schema" in flaw("{}", schema=SCHEMA)
    assert "not JSON" in flaw('{"n": 1', schema=SCHEMA)
    assert flaw(calls=[{"name": "look_up", "arguments": {"n": 1}}], tool=SCHEMA) is None
    assert "breaks its schema" in flaw(calls=[{"name": "look_up", "arguments": {}}], tool=SCHEMA)
    assert "expected one call" in flaw(tool=SCHEMA)


def test_only_a_bad_request_is_refused_and_for_its_own_reason():
    bad, refusal = replace(CHAT, refusal=Refusal(404, "not found")), Reply(error="model not found")
    assert answers.flaw(bad, 404, refusal, None) is None
    assert answers.flaw(bad, 400, refusal, None)
    assert answers.flaw(bad, 404, Reply(error="no"), None)
    assert answers.flaw(bad, 200, ALONE, None)
    assert answers.flaw(CHAT, 404, refusal, ALONE)
