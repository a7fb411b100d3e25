import json
from dataclasses import replace
from random import Random
from threading import Event

import pytest

from benchmarks import corpus
from benchmarks.race import judges, models, prompts, scores
from benchmarks.race.clients import Ask, Counts, Reply
from benchmarks.race.errors import RaceError, UnfitReplyError
from benchmarks.race.workloads import Job
from tests.benchmarks.fakes import WORK, Language

count = Language().count
PROSE = " ".join(prompts.prose(Random(0), 40))
RECORD = {"name": "Ada", "age": 30, "city": "Lima", "occupation": "baker", "married": False}


def reply(*counts, text=PROSE):
    return Reply(Counts(*counts), 0, 1, text)


@pytest.mark.parametrize("tokens", [4, 8, 17, 1000])
def test_prompts_have_exactly_the_length_asked_for(tokens):
    assert {count(prompts.prompt(Random(seed), count, tokens)) for seed in range(5)} == {tokens}


def test_a_length_that_the_tokenizer_cannot_hit_is_refused():
    with pytest.raises(RaceError, match="exactly 9 tokens"):
        prompts.prompt(Random(0), lambda text: 2 * count(text), 9)


@pytest.mark.parametrize("key", [key for key, workload in WORK.items() if not workload.is_embedding])
def test_real_prompts_and_their_replies_fit_the_cells_that_are_set_aside(key, text_gguf):
    jobs = WORK[key].jobs(models.Reader(text_gguf), 2)
    assert all(job.tokens[0] + WORK[key].new_tokens <= WORK[key].cells >= max(job.tokens) for job in jobs)


def test_a_real_model_gets_its_thousand_tokens_and_its_template(text_gguf):
    reader = models.Reader(text_gguf)
    assert [job.tokens for job in WORK["prefill"].jobs(reader, 2)] == [(1000,), (1000,)]
    assert reader.chat("Hi", "Be brief") == (
        "<|im_start|>system\nBe brief<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    )


def test_passages_differ_by_seed_but_are_the_same_amount_of_work():
    one, other = (prompts.passages(Random(seed), 256) for seed in (1, 2))
    lengths = sorted(len(text.split()) for text in one)
    assert not set(one) & set(other)
    assert lengths == sorted(len(text.split()) for text in other)
    assert (lengths[0], lengths[-1]) == (8, 160)


def test_typos_are_few_and_keep_the_letters():
    text = " ".join(corpus.paragraphs(plain=True)[:4])
    pairs = list(zip(text.split(), prompts.with_typos(Random(0), text).split(), strict=True))
    assert sum(right != wrong for right, wrong in pairs) == len(pairs) // 30 > 0
    assert all(sorted(right) == sorted(wrong) for right, wrong in pairs)


def test_passages_to_correct_run_out_rather_than_repeat():
    with pytest.raises(RaceError, match="fewer rounds"):
        WORK["correct"].jobs(Language(), 1000)


def test_a_system_prompt_is_shared_within_a_run_and_new_in_the_next():
    for job in WORK["shared-prefix"].jobs(Language(), 2):
        assert len(set(job.texts)) == 8
        assert job.opening == "<system>"
        assert 1000 < job.shared_tokens < min(job.tokens)


def test_each_prompt_is_sampled_with_a_seed_of_its_own():
    assert Ask("a", 1).sampling() == Ask("a", 2).sampling() != Ask("b", 1).sampling()
    assert Ask("a", 1, greedy=True).sampling()["temperature"] == 0


@pytest.mark.parametrize(
    ("counts", "complaint"),
    [
        ((41, 128), "counted 41 prompt tokens, not 40"),
        ((40, 129), "generated 129 tokens, not 128"),
        ((40, 128, 39), "took 39 prompt tokens from a cache"),
    ],
)
def test_other_work_than_was_set_does_not_count(counts, complaint):
    with pytest.raises(RaceError, match=complaint) as caught:
        WORK["decode"].check(Job(("text",), (40,)), [reply(*counts)])
    assert not isinstance(caught.value, UnfitReplyError)


def test_someone_must_compute_a_shared_prefix():
    job = Job(("a", "b"), (1020, 1020), shared_tokens=1005)
    WORK["shared-prefix"].check(job, [reply(1020, 16, 1005), reply(1020, 16, 0)])
    with pytest.raises(RaceError, match="took 1005"):
        WORK["shared-prefix"].check(job, [reply(1020, 16, 1005)] * 2)


def test_embedding_counts_are_checked_against_the_sum():
    with pytest.raises(RaceError, match="counted 11 prompt tokens, not 12"):
        WORK["embed"].check(Job(("a", "b"), (5, 7)), [reply(11)])


def test_prose_is_not_free_if_it_loops_or_copies_the_prompt():
    judges.free_prose(Ask("Write.", 1), PROSE)
    for prompt, text in ("Write.", f"{PROSE} {PROSE}"), (PROSE, PROSE), ("Write.", ""):
        with pytest.raises(UnfitReplyError, match="free prose"):
            judges.free_prose(Ask(prompt, 1), text)


def test_a_correction_follows_its_passage():
    passage, other = corpus.paragraphs(plain=True)[:2]
    ask = Ask(f"Correct this: {prompts.with_typos(Random(0), passage)}", 1)
    judges.correction(ask, passage)
    with pytest.raises(UnfitReplyError, match="did not follow"):
        judges.correction(ask, other)


@pytest.mark.parametrize("bad", [{**RECORD, "age": "30"}, {**RECORD, "age": True}, {**RECORD, "pet": ""}, {}, [], None])
def test_every_record_is_validated(bad):
    job = Job(("a", "b"), (5, 5))
    good = reply(5, 40, text=json.dumps(RECORD))
    WORK["json"].check(job, [good, good])
    with pytest.raises(RaceError, match="does not fit the schema") as caught:
        WORK["json"].check(job, [good, replace(good, text=json.dumps(bad) if bad is not None else "{")])
    assert not isinstance(caught.value, UnfitReplyError)


def test_each_rate_uses_its_own_span_of_the_clock():
    streamed = Reply(Counts(16, 65), sent_at=10, ended_at=14, text_at=(12, 13))
    later = Reply(Counts(16, 35), sent_at=11, ended_at=20, text_at=(20,))
    assert scores.prefill_rate([streamed]) == 16 / 4
    assert scores.stream_rate([streamed]) == 64 / 2
    assert scores.total_rate([streamed, later]) == 100 / 10
    assert scores.replies_a_minute([streamed, later]) == 12
    with pytest.raises(RaceError, match="did not stream"):
        scores.stream_rate([later])


def test_a_pause_counts_if_it_overlaps_the_reading_of_the_prompt():
    stream = Reply(Counts(16), sent_at=0, ended_at=40, text_at=(1, 9, 11, 12, 17))
    assert scores.longest_pause([stream, Reply(Counts(6000), sent_at=10, ended_at=13)]) == 5
    assert scores.longest_pause([stream, Reply(Counts(6000), sent_at=10, ended_at=18)]) == 23
    with pytest.raises(UnfitReplyError, match="did not run for as long"):
        scores.longest_pause([stream, Reply(Counts(6000), sent_at=10, ended_at=41)])


def test_the_long_prompt_is_sent_while_the_stream_flows():
    class Server:
        def __init__(self):
            self.happened, self.read = [], Event()

        def complete(self, ask, on_first_line=None):
            self.happened.append(f"{ask.prompt} starts")
            if on_first_line:
                on_first_line()
                self.read.wait()
            self.happened.append(f"{ask.prompt} ends")
            self.read.set()
            return ask.prompt

    server = Server()
    assert WORK["pause"].send(server, Job(("story", "long"), (1, 1))) == ["story", "long"]
    assert server.happened == ["story starts", "long starts", "long ends", "story ends"]
