"""Sizes prefill chunks by the time that they take."""

BESIDE_STREAMS_S = 0.25
"""The longest pause that reading a prompt should cause in the replies of others."""
ALONE_S = 1.0
"""The longest that a cancel, or a request that arrives meanwhile, should wait."""
GRAIN_TOKENS = 48
"""Whole tiles for our kernels (6 tokens) and for upstream's (16). Fewer would waste a pass of the weights."""
DOUBLING_DEPTH_TOKENS = 1024
"""The depth at which attention doubles the cost of a token. Most models get there later, which is the safe side."""


def turn_s(*, streaming: bool) -> float:
    return BESIDE_STREAMS_S if streaming else ALONE_S


class Pace:
    def __init__(self) -> None:
        self._tokens_per_s = 2 * GRAIN_TOKENS / ALONE_S
        self._depth = 0

    def prefill_tokens(self, depth: int, *, streaming: bool) -> int:
        """For a chunk that starts after `depth` tokens."""
        slowing = max(1, (DOUBLING_DEPTH_TOKENS + depth) / (DOUBLING_DEPTH_TOKENS + self._depth))
        tokens = self._tokens_per_s / slowing * turn_s(streaming=streaming)
        return max(1, int(tokens) // GRAIN_TOKENS) * GRAIN_TOKENS

    def record(self, tokens: int, depth: int, elapsed_s: float) -> None:
        """The last chunk predicts the next one best, as the cost of a token grows along a prompt."""
        if tokens >= GRAIN_TOKENS and elapsed_s > 0:
            self._tokens_per_s, self._depth = tokens / elapsed_s, depth
