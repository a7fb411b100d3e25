"""A prefix is evaluated once: by requests that arrive together, and by recurrent models."""

import pytest

from ollama_native.engine.sequence import SameBatch
from tests.engine.fakes import Rig

PREFIX = list(range(1, 101))


def behind_prefix(client, length=10):
    return [*PREFIX, *[1000 + client] * length]


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("slots", [1, 3, 8])
def test_requests_that_arrive_together_evaluate_their_prefix_once(slots, recurrent):
    rig = Rig(n_seq=slots, recurrent=recurrent)
    _, *followers = [rig.add(behind_prefix(client), new_tokens=3) for client in range(8)]
    rig.finish()
    assert [rig.evaluated(follower)[0][0] for follower in followers] == [100] * 7
    assert rig.evaluated_tokens() == 100 + 8 * 12


def test_a_newcomer_follows_a_prompt_that_is_half_read():
    rig = Rig()
    rig.add(behind_prefix(0))
    rig.step()
    assert rig.served(behind_prefix(1)) == [(100, 10)]


def test_followers_that_share_more_with_each_other_share_that_too():
    rig = Rig()
    for tokens in (behind_prefix(0), [*behind_prefix(1, 40), 7], [*behind_prefix(1, 40), 8]):
        rig.add(tokens)
    rig.finish()
    assert rig.evaluated_tokens() == 100 + 10 + 40 + 2


def test_a_short_common_start_is_not_waited_for():
    rig = Rig()
    first, second = rig.add(range(12)), rig.add([*range(10), 99])
    assert [run.sequence for run in rig.step()] == [first, second]


@pytest.mark.parametrize("recurrent", [False, True])
def test_many_newcomers_wait_even_for_the_last_few_tokens_of_a_prefix(recurrent):
    rig = Rig(n_seq=8, recurrent=recurrent)
    rig.add(behind_prefix(0, 3))
    for _ in range(3):
        rig.step()
    for client in range(1, 8):
        rig.add(behind_prefix(client, 3))
    rig.finish()
    assert rig.evaluated_tokens() == 100 + 8 * 3


def test_followers_do_not_hold_up_an_unrelated_request():
    rig = Rig(n_seq=2)
    leader, *_ = [rig.add(behind_prefix(client)) for client in range(5)]
    unrelated = rig.add([7, 7, 7])
    assert [run.sequence for run in rig.step()] == [leader, unrelated]


def test_a_short_follower_does_not_wait_for_the_prompts_before_its_leader():
    rig = Rig(n_ctx=1000)
    oldest, _ = rig.add(range(2000, 2300)), rig.add([*PREFIX[:20], *range(3000, 3400)])
    follower = rig.add([*PREFIX[:20], 7])
    for _ in range(3):
        rig.step()
    assert rig.evaluated(follower) == [(20, 1)]
    assert oldest in rig.wanted


@pytest.mark.parametrize("recurrent", [False, True])
def test_when_the_leader_is_cancelled_a_follower_takes_over_its_work(recurrent):
    rig = Rig(recurrent=recurrent)
    leader, heir, last = [rig.add(behind_prefix(client)) for client in range(3)]
    rig.step()
    rig.drop(leader)
    rig.finish()
    assert (rig.evaluated(heir)[0][0], rig.evaluated(last)) == (32, [(100, 10)])


def test_a_cancelled_follower_never_runs():
    rig = Rig()
    rig.add(behind_prefix(0))
    follower = rig.add(behind_prefix(1))
    rig.step()
    rig.drop(follower)
    rig.finish()
    assert rig.evaluated(follower) == []


def test_followers_outlast_a_leader_that_is_set_aside():
    rig = Rig(n_ctx=150)
    stream = rig.add([500], new_tokens=120)
    rig.step()
    leader, follower = rig.add(behind_prefix(0)), rig.add(behind_prefix(1))
    while stream in rig.wanted:
        rig.step(prefill_tokens=1)
    rig.finish()
    assert [position for position, _ in rig.evaluated(leader)].count(0) == 2
    assert rig.evaluated(follower) == [(100, 10)]


def test_a_follower_outlasts_a_leader_that_shifts_as_it_reaches_the_fork():
    rig = Rig(n_ctx=110, num_batch=110)
    rig.add(behind_prefix(0), new_tokens=5)
    follower = rig.add(behind_prefix(1))
    rig.finish()
    assert rig.evaluated(follower) == [(4, 106)]


def test_a_fork_is_never_inside_a_span():
    rig = Rig()
    rig.add(behind_prefix(0), spans=[SameBatch(90, 105)])
    assert rig.served(behind_prefix(1), spans=[SameBatch(80, 95)]) == [(80, 30)]


def test_a_recurrent_model_goes_on_from_a_whole_state():
    rig = Rig(recurrent=True)
    rig.served(range(20))
    assert rig.served([*range(15), 99]) == [(0, 16)]
    assert rig.served(range(25)) == [(20, 5)]


def test_a_recurrent_model_repeats_a_prompt_from_just_before_its_end():
    rig = Rig(recurrent=True)
    rig.served(PREFIX, new_tokens=40)
    assert rig.served(PREFIX) == [(92, 8)]
    assert rig.served([*PREFIX[:95], 7]) == [(92, 4)]


def test_a_recurrent_model_asks_a_new_question_of_a_long_document():
    rig = Rig(n_ctx=2000, num_batch=500, recurrent=True)
    rig.served([*range(600), *[7] * 56])
    assert rig.served([*range(600), *[8] * 56])[0][0] == 400


def test_a_recurrent_model_keeps_the_place_where_two_prompts_parted():
    rig = Rig(n_ctx=1000, recurrent=True)
    starts = [rig.served(behind_prefix(client, 50))[0][0] for client in range(4)]
    assert starts == [0, 0, 100, 100]


def test_checkpoints_stay_within_their_budget_and_the_least_used_goes():
    rig = Rig(n_ctx=1000, recurrent=True, checkpoints=2)
    first, second, third = ([token] * 40 for token in (1, 2, 3))
    for prompt in (first, second, first, third):
        rig.served(prompt)
    assert len(rig.memory.checkpoints) == 2
    assert rig.served(first) == [(32, 8)]
    assert rig.served(second)[0][0] == 0


@pytest.mark.parametrize("operation", ["checkpoint", "restore"])
def test_a_checkpoint_that_fails_costs_only_time(operation):
    def no_memory(_):
        raise MemoryError

    rig = Rig(recurrent=True)
    setattr(rig.memory, operation, no_memory if operation == "checkpoint" else lambda *_: False)
    rig.served(PREFIX)
    assert rig.served(PREFIX)[0][0] == 0
