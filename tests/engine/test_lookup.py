import random

import pytest

from ollama_native.engine.drafting.lookup import HISTORY_TOKENS, LONGEST_MATCH_TOKENS, History, Lookup


def guess(tokens, most=3, history=None):
    match = Lookup(tokens, history or History(), lambda _: False).match([])
    return match and match.tokens(most)


@pytest.mark.parametrize("seed", range(20))
def test_the_match_is_the_last_of_the_longest(seed):
    dice = random.Random(seed)
    tokens = dice.choices([0, 255, 256, 0xD800, 70_000], weights=[20, 2, 1, 1, 1], k=dice.randint(2, 200))
    matches = [
        (length, end)
        for end in range(1, len(tokens))
        for length in range(1, min(end, LONGEST_MATCH_TOKENS) + 1)
        if tokens[end - length : end] == tokens[-length:]
    ]
    assert guess(tokens, most=1) == ([tokens[max(matches)[1]]] if matches else None)


def test_a_loop_is_guessed_beyond_the_end_of_the_text():
    assert guess([1, 2, 1, 2], most=5) == [1, 2, 1, 2, 1]


def test_an_earlier_reply_wins_only_with_a_longer_match():
    history = History()
    history.add([1, 2, 3, 7, 8, 9])
    assert guess([3, 4, 5, 6, 2, 3], history=history) == [7, 8, 9]
    assert guess([2, 3, 4, 5, 6, 2, 3], history=history) == [4, 5, 6]


def test_old_replies_are_forgotten():
    history = History()
    history.add([1, 2, 3, 4, 5])
    history.add([9] * HISTORY_TOKENS)
    assert guess([1, 2], history=history) is None


@pytest.mark.parametrize(
    ("edit", "expected"),
    [([99], [21, 22]), ([99, 98, 97, 20], [21, 22]), ([24], [25, 26])],
    ids=["replace", "insert", "delete"],
)
def test_after_an_edit_the_copy_is_taken_up_where_it_broke_off(edit, expected):
    lookup = Lookup([*range(10, 40), 20, 0, 24, 0, 99, 0, 10], History(), lambda _: False)
    assert lookup.match([]).tokens(2) == [11, 12]
    lookup.extend([*range(11, 20), *edit])
    assert lookup.match([]).tokens(2) == expected
