import math
from collections import Counter

import numpy as np
import pytest

from ollama_native.native import core

PROBABILITIES = [0.5, 0.25, 0.15, 0.07, 0.03]


def logits_of(model, values, rest=-math.inf):
    logits = np.full(model.n_vocab, rest, np.float32)
    logits[: len(values)] = values
    return logits


def frequencies(model, draws=3000, **settings):
    sampler, logits = core.Sampler(model, seed=1, **settings), logits_of(model, np.log(PROBABILITIES))
    counts = Counter(sampler.choose(logits) for _ in range(draws))
    return [counts[token] / draws for token in range(len(PROBABILITIES))]


def test_presence_counts_once_and_frequency_each_time(model):
    sampler = core.Sampler(model, presence_penalty=1.5, frequency_penalty=0.5)
    sampler.accept([0, 0, 0])
    assert sampler.adjusted(logits_of(model, [5.0, 5.0]))[:2].tolist() == [2.0, 5.0]


def test_the_repeat_penalty_lowers_logits_of_either_sign(model):
    sampler = core.Sampler(model, repeat_penalty=2.0)
    sampler.accept([0, 1, 1])
    assert sampler.adjusted(logits_of(model, [4.0, -4.0, 4.0]))[:3].tolist() == [2.0, -8.0, 4.0]


@pytest.mark.parametrize(("last_n", "expected"), [(0, [1, 1, 1]), (2, [1, 0, 0]), (3, [0, 0, 0])])
def test_penalties_forget_older_tokens(model, last_n, expected):
    sampler = core.Sampler(model, presence_penalty=1.0, repeat_last_n=last_n)
    sampler.accept([0, 1, 2])
    assert sampler.adjusted(logits_of(model, [1, 1, 1]))[:3].tolist() == expected


def test_a_chosen_token_is_penalised_from_then_on(model):
    sampler = core.Sampler(model, temperature=0, presence_penalty=5.0)
    assert [sampler.choose(logits_of(model, [3, 2, 1])) for _ in range(3)] == [0, 1, 2]


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, PROBABILITIES),
        ({"temperature": 0}, [1, 0, 0, 0, 0]),
        ({"temperature": 1e-30}, [1, 0, 0, 0, 0]),
        ({"temperature": 0.5}, [p**2 for p in PROBABILITIES]),
        ({"top_k": 2}, [0.5, 0.25, 0, 0, 0]),
        ({"top_p": 0.8}, [0.5, 0.25, 0.15, 0, 0]),
        ({"min_p": 0.1}, [0.5, 0.25, 0.15, 0.07, 0]),
        # The entropy is 1.27 nats, and the second token's surprise of 1.39 is the nearest to it.
        ({"typical_p": 0.2}, [0, 1, 0, 0, 0]),
        ({"logit_bias": {0: -math.inf, 4: math.log(10)}}, [0, 0.25, 0.15, 0.07, 0.3]),
    ],
    ids=str,
)
def test_tokens_are_drawn_in_the_right_proportions(model, settings, weights):
    found = frequencies(model, **settings)
    assert found == pytest.approx([weight / sum(weights) for weight in weights], abs=0.03)
    assert [share > 0 for share in found] == [weight > 0 for weight in weights]


@pytest.mark.parametrize("version", [1, 2])
def test_mirostat_steers_the_surprise(model, version):
    logits = logits_of(model, -1.2 * np.log(np.arange(1, 2001)))

    def mean_rank(tau):
        sampler = core.Sampler(model, mirostat=version, mirostat_tau=tau, seed=1)
        return np.mean([math.log2(1 + sampler.choose(logits)) for _ in range(400)])

    assert mean_rank(1.0) + 0.5 < mean_rank(3.0) < mean_rank(5.0) - 0.5


def test_top_k_finds_the_largest_anywhere_in_the_vocabulary(model):
    logits = np.random.default_rng(0).uniform(0, 0.01, model.n_vocab).astype(np.float32)
    sampler = core.Sampler(model, top_k=40, seed=3)
    assert {sampler.choose(logits) for _ in range(1000)} == set(np.argsort(-logits, kind="stable")[:40].tolist())


@pytest.mark.parametrize("seed", [0, 7, 2**32 - 1])
def test_a_seed_fixes_the_draws(model, seed):
    def draws(seed):
        sampler = core.Sampler(model, seed=seed)
        return [sampler.choose(logits_of(model, [0] * 100)) for _ in range(20)]

    assert draws(seed) == draws(seed) != draws(None)


@pytest.mark.parametrize("mirostat", [0, 1, 2])
@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 3e38},
        {"temperature": 2e-5},
        {"top_p": 0, "min_p": 1, "typical_p": 0},
        {"repeat_penalty": 1e-45},
        {"frequency_penalty": -3e38},
        {"mirostat_tau": 3e38, "mirostat_eta": 3e38},
        {"mirostat_tau": 0, "mirostat_eta": 3e38},
        {"logit_bias": {1: 3e38, 2: -3e38}},
    ],
    ids=str,
)
def test_extreme_settings_still_choose_a_possible_token(model, settings, mirostat):
    sampler = core.Sampler(model, mirostat=mirostat, **settings)
    assert {sampler.choose(logits_of(model, [1, 2, 3, math.nan])) for _ in range(10)} <= {0, 1, 2}


def test_logits_that_are_not_numbers_are_an_error(model):
    with pytest.raises(RuntimeError, match="no token can be chosen"):
        core.Sampler(model).choose(logits_of(model, [], rest=math.nan))


def mask_of(model, tokens):
    return np.packbits(np.isin(np.arange(model.n_vocab), tokens), bitorder="little").tobytes()


def test_a_mask_comes_after_the_bias_and_before_top_k(model):
    last = model.n_vocab - 1
    sampler = core.Sampler(model, top_k=3, seed=1, logit_bias={0: 100})
    logits, mask = logits_of(model, [9] * 7, rest=0), mask_of(model, [7, 8, last])
    assert {sampler.choose(logits, mask) for _ in range(100)} == {7, 8, last}


def test_a_mask_that_is_short_or_empty_is_an_error(model):
    with pytest.raises(ValueError, match="bytes in a mask"):
        core.Sampler(model).choose(logits_of(model, [1]), b"\xff")
    with pytest.raises(RuntimeError, match="no token can be chosen"):
        core.Sampler(model).choose(logits_of(model, [1]), mask_of(model, []))


def rows_of_logits(model, count):
    context, batch = core.Context(model, n_ctx=256, n_batch=16, n_seq=1, n_outputs=count, threads=3), core.Batch()
    batch.add(0, list(range(1000, 1000 + count)), 0, count)
    assert context.process(batch)
    return context


def test_rows_that_are_sampled_at_once_get_what_each_would_alone(model):
    context, odd = rows_of_logits(model, 8), b"\xaa" * (model.n_vocab // 8 + 1)
    together, singly = (
        [core.Sampler(model, seed=row, top_k=40, presence_penalty=5.0) for row in range(8)] for _ in range(2)
    )
    arguments = [(row, None if row % 2 else 2, odd if row % 3 else None, row != 4) for row in range(8)]
    for _ in range(3):
        choices = core.sample_rows(context, [(together[each[0]], *each) for each in arguments])
        assert choices == [singly[each[0]].sample(context, *each) for each in arguments]


def test_a_row_that_cannot_be_sampled_spares_the_others(model):
    context, nothing = rows_of_logits(model, 6), bytes(model.n_vocab // 8 + 1)
    masks = [None, nothing, None, b"short", None, None]
    choices = core.sample_rows(context, [(core.Sampler(model), row, None, masks[row], True) for row in range(6)])
    assert [choice is None for choice in choices] == [mask is not None for mask in masks]
    with pytest.raises(ValueError, match="row 6 of the last batch has no logits"):
        core.sample_rows(context, [(core.Sampler(model), 6, None, None, True)])
    with pytest.raises(ValueError, match="needs a sampler"):
        core.sample_rows(context, [(None, 0, None, None, True)])
