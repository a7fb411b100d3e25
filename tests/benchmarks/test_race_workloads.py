import re
from random import Random

import pytest

from benchmarks.race import heats, prompts
from benchmarks.race.clients import Counts, Reply
from benchmarks.race.errors import EndedEarlyError, RaceError
from benchmarks.race.models import RaceModel
from benchmarks.race.workloads import WORKLOADS, Job

PREFILL, DECODE, EIGHT, EMBED = (
    next(work for work in WORKLOADS if work.key == key) for key in ("prefill", "decode", "decode-8", "embed")
)
JOB = Job(("text",), (16,))


def count(text):
    """A start token, then up to three letters a token, so that most words take several."""
    return 1 + len(re.findall(r"\w{1,3}|\S", text))


def plan(*, is_embedding=False, rounds=2):
    return heats.plan(RaceModel("Title", "name", None, is_embedding), WORKLOADS, rounds, count)


@pytest.mark.parametrize("tokens", [4, 8, 17, 1000])
def test_prompts_have_exactly_the_length_asked_for(tokens):
    assert {count(prompts.prompt(Random(seed), count, tokens)) for seed in range(5)} == {tokens}


def test_a_real_tokenizer_gets_its_thousand_tokens(text_gguf):
    from ollama_native import Model

    with Model(text_gguf, num_ctx=256) as model:
        assert PREFILL.job("seed", lambda text: len(model.tokenize(text))).tokens == (1000,)


def test_a_length_that_the_tokenizer_cannot_hit_is_refused():
    with pytest.raises(RaceError, match="exactly 9 tokens"):
        prompts.prompt(Random(0), lambda text: 2 * count(text), 9)


def test_passages_differ_by_seed_but_are_the_same_amount_of_work():
    one, other = (prompts.passages(Random(seed), 256) for seed in (1, 2))
    lengths = sorted(len(text.split()) for text in one)
    assert not set(one) & set(other)
    assert lengths == sorted(len(text.split()) for text in other)
    assert (lengths[0], lengths[-1]) == (8, 160)


def test_a_plan_is_repeatable_and_never_sends_a_server_a_prompt_twice():
    [single, _] = plan()
    assert single.rounds == plan()[0].rounds
    texts = [text for jobs in single.rounds for spares in jobs.values() for job in spares for text in job.texts]
    texts += single.warm_up[1].texts
    assert len(set(texts)) == len(texts)


def test_a_heat_holds_the_workloads_that_suit_one_start_of_a_server():
    assert [(heat.clients, list(heat.rounds[0])) for heat in plan()] == [(1, [PREFILL, DECODE]), (8, [EIGHT])]
    assert [list(heat.rounds[0]) for heat in plan(is_embedding=True, rounds=1)] == [[EMBED]]


def test_the_order_is_reversed_every_round():
    assert [heats.order("abc", number) for number in (1, 2, 3)] == ["abc", "cba", "abc"]


@pytest.mark.parametrize(
    ("counts", "complaint"),
    [
        (Counts(17, 64), "counted 17 prompt tokens, not 16"),
        (Counts(16, 65), "generated 65 tokens, not 64"),
        (Counts(16, 64, cached=15), "took 15 prompt tokens from a cache"),
    ],
)
def test_other_work_than_was_set_does_not_count(counts, complaint):
    with pytest.raises(RaceError, match=complaint) as caught:
        DECODE.check(JOB, [counts])
    assert not isinstance(caught.value, EndedEarlyError)


def test_embedding_counts_are_checked_against_the_sum():
    with pytest.raises(RaceError, match="counted 11 prompt tokens, not 12"):
        EMBED.check(Job(("a", "b"), (5, 7)), [Counts(11)])


def test_each_rate_uses_its_own_span_of_the_clock():
    reply = Reply(Counts(16, 65), sent_at=10, first_text_at=12, ended_at=14)
    later = Reply(Counts(16, 35), sent_at=11, first_text_at=20, ended_at=20)
    assert PREFILL.rate(JOB, [reply]) == 16 / 4
    assert DECODE.rate(JOB, [reply]) == 64 / 2
    assert EIGHT.rate(JOB, [reply, later]) == 100 / 10
    assert EMBED.rate(Job(("a", "b"), (5, 7)), [reply]) == 2 / 4
    with pytest.raises(RaceError, match="did not stream"):
        DECODE.rate(JOB, [later])


class StopsOnCue:
    def complete(self, prompt, limit, *, stream):
        return Reply(Counts(16, 3 if prompt == "stop" else limit), 0, 1, 2)


def test_a_reply_that_ends_early_is_run_again_with_a_spare_prompt():
    early = Job(("stop",), (16,))
    assert heats.measure(DECODE, StopsOnCue(), [early, JOB]) == (63, (Counts(16, 64),))
    with pytest.raises(RaceError, match="early in each of 2 attempts"):
        heats.measure(DECODE, StopsOnCue(), [early, early])
