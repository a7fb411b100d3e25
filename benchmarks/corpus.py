"""Real English text, taken at run time from the language reference that comes with Python."""

import re
from functools import cache
from pydoc_data.topics import topics

_SHORTEST_PARAGRAPH_WORDS = 20
_PROSE = re.compile(r"""[A-Z][\w ,.;:’“”"'()*-]+\.""")
_PLAIN_PROSE = re.compile(r"[A-Z][A-Za-z ,.;:’()-]+\.")


@cache
def paragraphs(*, plain: bool = False) -> tuple[str, ...]:
    """Running text without listings, tables or repeats. `plain` also leaves out paragraphs that quote code."""
    blocks = (" ".join(block.split()) for topic in topics.values() for block in re.split(r"\n\s*\n", topic))
    pattern = _PLAIN_PROSE if plain else _PROSE
    return tuple(
        block
        for block in dict.fromkeys(blocks)
        if pattern.fullmatch(block) and len(block.split()) >= _SHORTEST_PARAGRAPH_WORDS
    )
