"""Recognises a reply that has fallen into a loop."""

SAME_TOKEN_LIMIT = 64
"""Twice Ollama's limit, which cuts off a hash or an id of 32 zeros."""
CYCLE_LIMIT_TOKENS = 512
LONGEST_CYCLE_TOKENS = 64


def is_runaway(reply: list[int]) -> bool:
    """Whether the reply ends in one token 64 times, or in 512 tokens of one short phrase. Ask after each token."""
    if len(reply) < SAME_TOKEN_LIMIT:
        return False
    if reply[-SAME_TOKEN_LIMIT:].count(reply[-1]) == SAME_TOKEN_LIMIT:
        return True
    # A loop does not go away, so the costlier search need not run for every token.
    if len(reply) < CYCLE_LIMIT_TOKENS or len(reply) % LONGEST_CYCLE_TOKENS:
        return False
    tail = reply[-CYCLE_LIMIT_TOKENS:]
    return any(tail[period:] == tail[:-period] for period in range(2, LONGEST_CYCLE_TOKENS + 1))
