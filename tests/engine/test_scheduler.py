import random

import pytest

from ollama_native.engine.sequence import SameBatch
from tests.engine.fakes import Rig


def test_a_long_prompt_is_read_in_chunks():
    assert Rig().served(range(70)) == [(0, 32), (32, 32), (64, 6)]


def test_a_stream_gets_a_token_in_every_step_while_a_prompt_is_read():
    rig = Rig()
    stream = rig.add([1], new_tokens=50)
    rig.step()
    prompt = rig.add(range(100, 200))
    for _ in range(10):
        assert {run.sequence: len(run.tokens) for run in rig.step(prefill_tokens=10)} == {stream: 1, prompt: 10}


def test_a_short_prompt_overtakes_a_long_one_without_starving_it():
    rig = Rig()
    long, short = rig.add(range(200)), rig.add(range(300, 310))
    assert {run.sequence: len(run.tokens) for run in rig.step()} == {long: 22, short: 10}


def test_the_next_turn_evaluates_only_what_is_new():
    rig = Rig()
    rig.served(range(1, 21), new_tokens=3)
    assert rig.served([*range(1, 21), 0, 0, 0, 7, 8]) == [(22, 3)]


def test_a_repeated_prompt_evaluates_its_last_token():
    rig = Rig()
    rig.served(range(20))
    assert rig.served(range(20)) == [(19, 1)]


def test_conversations_with_one_system_prompt_keep_their_own_tails():
    rig = Rig()
    first, second = [*range(10), *range(100, 120)], [*range(10), *range(200, 220)]
    rig.served(first)
    assert rig.served(second) == [(10, 20)]
    assert rig.served([*first, 5]) == [(30, 1)]
    assert len(rig.memory.cells) == 51


def test_idle_prefixes_give_way_oldest_first():
    rig = Rig(n_ctx=100, num_batch=100)
    for start in (100, 200, 300):
        rig.served(range(start, start + 40))
    assert rig.served(range(200, 241)) == [(40, 1)]
    assert rig.served(range(100, 141)) == [(0, 41)]


def test_in_a_full_pool_the_newest_is_set_aside_and_resumed():
    rig = Rig(n_ctx=100)
    older, newer = rig.add(range(100, 120), new_tokens=60), rig.add(range(200, 220), new_tokens=60)
    rig.finish()
    assert len(older.tokens) == len(newer.tokens) == 80
    assert sum(count for _, count in rig.evaluated(older)) == 79
    assert [position for position, _ in rig.evaluated(newer)].count(0) == 2


def test_a_cancelled_request_that_was_waiting_never_runs():
    rig = Rig(n_seq=1)
    rig.add(range(10), new_tokens=5)
    waiting = rig.add(range(50, 60))
    rig.step()
    rig.drop(waiting)
    rig.finish()
    assert rig.evaluated(waiting) == []


def test_a_span_moves_whole_into_the_next_batch():
    assert Rig().served(range(70), spans=[SameBatch(20, 50)]) == [(0, 20), (20, 32), (52, 18)]


def test_a_span_may_exceed_the_time_budget():
    rig = Rig()
    rig.add(range(40), spans=[SameBatch(0, 30)])
    assert [len(run.tokens) for run in rig.step(prefill_tokens=4)] == [30]


def test_a_span_as_large_as_a_batch_runs_alone_and_streams_go_on():
    rig = Rig()
    stream = rig.add([1], new_tokens=9)
    rig.step()
    spanned = rig.add(range(100, 140), spans=[SameBatch(0, 32)])
    assert [run.sequence for run in rig.step()] == [spanned]
    assert stream in [run.sequence for run in rig.step()]


def test_a_cached_prefix_never_ends_inside_a_span():
    rig = Rig()
    rig.served(range(30))
    assert rig.served([*range(20), 99, 98], spans=[SameBatch(15, 21)]) == [(15, 7)]


def test_a_shift_keeps_the_start_cached_and_reads_the_tail_again():
    runs = Rig(n_ctx=64, num_batch=64).served(range(1, 61), new_tokens=7)
    assert runs == [(0, 60), (60, 1), (61, 1), (62, 1), (63, 1), (4, 30), (34, 1)]


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("seed", range(25))
def test_under_random_traffic_every_request_sees_its_own_tokens_and_ends(seed, recurrent):
    dice = random.Random(seed)
    rig = Rig(n_ctx=96, n_seq=dice.randint(1, 5), num_batch=dice.choice([12, 40]), recurrent=recurrent, checkpoints=3)
    prompts = [[]]
    for _ in range(150):
        if dice.random() < 0.2:
            start = dice.choice([*prompts, *prompts[-1:] * len(prompts)])[: dice.randint(0, 96)]
            prompts.append((start + [dice.randint(1, 9) for _ in range(dice.randint(1, 40))])[:96])
            edge = dice.randrange(len(prompts[-1]))
            spans = [SameBatch(edge, min(edge + dice.randint(1, 12), len(prompts[-1])))]
            rig.add(prompts[-1], dice.randint(1, 70), spans)
        elif rig.wanted and dice.random() < 0.03:
            rig.drop(dice.choice(list(rig.wanted)))
        elif rig.wanted:
            rig.step(prefill_tokens=dice.randint(1, 50), wrong_guesses=0 if recurrent else dice.choice([0, 0, 3]))
            assert len(rig.memory.checkpoints) <= 3
    rig.finish()
    while rig.scheduler.make_room():
        pass
    assert rig.memory.cells == []
