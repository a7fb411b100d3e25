import pytest

from ollama_native.engine.pace import Pace

LONGEST_PAUSE_S = 0.5


def seconds(tokens, depth, slowness):
    """A small model, whose cost for a token has grown fivefold by the end of a long prompt."""
    return slowness * tokens * (1 + (depth + tokens / 2) / 1500) / 2500


@pytest.mark.parametrize("slowness", [0.2, 1, 4])
@pytest.mark.parametrize("cached", [0, 5500])
def test_a_long_prompt_never_pauses_streams_for_long(slowness, cached):
    pace, depth, pauses = Pace(), cached, []
    pace.record(512, 0, seconds(512, 0, slowness))
    while depth < 6000:
        tokens = min(512, pace.prefill_tokens(depth, streaming=True))
        pauses.append(seconds(tokens, depth, slowness))
        pace.record(tokens, depth, pauses[-1])
        depth += tokens
    assert LONGEST_PAUSE_S / 4 < max(pauses) < LONGEST_PAUSE_S


def test_chunks_are_larger_when_nobody_waits():
    pace = Pace()
    pace.record(480, 0, 1.0)
    assert (pace.prefill_tokens(0, streaming=True), pace.prefill_tokens(0, streaming=False)) == (96, 480)


def test_a_step_of_few_tokens_teaches_nothing_and_a_chunk_has_a_least_size():
    pace = Pace()
    pace.record(480, 0, 0.5)
    pace.record(1, 0, 0.5)
    assert pace.prefill_tokens(0, streaming=False) == 960
    pace.record(48, 0, 10.0)
    assert pace.prefill_tokens(0, streaming=True) == 48
