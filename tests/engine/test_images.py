"""The scheduler and the cache around images, without a model."""

import random

import pytest

from ollama_native.engine.sequence import Sequence
from tests.engine.fakes import Rig, image


def test_an_image_is_found_each_time_and_with_what_is_left_of_its_wrapping():
    shown, unused = image(1, rows=4, tiles=2), image(2)
    sequence = Sequence.showing([5, *shown.tokens, *shown.tokens[1:-1], 6], [unused, shown])
    assert [(each.start, each.stop) for each in sequence.images] == [(1, 12), (12, 21)]
    assert [tile[:2] for tile in sequence.tiles_from(7)] == [(7, 11), (12, 16), (17, 21)]
    assert sequence.text_tokens() == [5, 6]


def test_a_cached_prefix_does_not_end_between_the_tiles_of_an_image():
    rig, shown = Rig(), image(1, tiles=3)
    cancelled = rig.add([1, 2, *shown.tokens, 3], images=[shown])
    for _ in range(4):
        rig.step()
    assert sum(length for _, length in rig.evaluated(cancelled)) == 28
    rig.drop(cancelled)
    again = rig.add([1, 2, *shown.tokens, 3], images=[shown])
    rig.finish()
    assert rig.evaluated(again)[0] == (2, 1)


def test_a_reply_gets_every_other_step_while_images_are_read():
    rig, shown = Rig(num_batch=8), image(1, rows=40)
    reply = rig.add([1], new_tokens=30)
    rig.add([2, *shown.tokens], images=[shown])
    rig.finish()
    assert [step[0].sequence is reply for step in rig.history[:11]] == [True, False] * 5 + [True]


def test_one_image_does_not_wait_for_an_album():
    rig, album, single = Rig(n_ctx=512), [image(key, tiles=2) for key in range(1, 9)], image(9)
    many = rig.add([token for each in album for token in each.tokens], images=album)
    one = rig.add([7, *single.tokens], images=[single])
    while one in rig.wanted:
        rig.step()
    assert sum(length for _, length in rig.evaluated(many)) <= 2 * len(album[0].tokens)


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_under_random_traffic_images_keep_their_positions_and_stay_whole(seed, recurrent):
    dice = random.Random(seed)
    rig = Rig(n_ctx=128, n_seq=dice.randint(1, 4), num_batch=dice.choice([12, 40]), recurrent=recurrent, checkpoints=3)
    images = [image(key, dice.randint(1, 12), dice.randint(1, 2), both_ways=key % 2 == 0) for key in range(1, 5)]
    prompts = [[]]
    for _ in range(200):
        if dice.random() < 0.12:
            parts = dice.choice(prompts[-3:])[: dice.randint(0, 3)]
            parts.append(dice.choice(images).tokens if dice.random() < 0.7 else [dice.randint(1, 3)] * 20)
            prompts.append(parts)
            rig.add([token for part in parts for token in part], dice.randint(1, 90), images=images)
        elif rig.wanted and dice.random() < 0.03:
            rig.drop(dice.choice(list(rig.wanted)))
        elif rig.wanted:
            rig.step(prefill_tokens=dice.randint(1, 50), wrong_guesses=0 if recurrent else dice.choice([0, 0, 3]))
        for sequence in rig.wanted:
            assert all(sequence.tokens[each.start : each.stop] == each.image.tokens for each in sequence.images)
            assert min(sequence.text_tokens(), default=0) >= 0
    rig.finish()
    while rig.scheduler.make_room():
        pass
    assert rig.memory.cells == []
