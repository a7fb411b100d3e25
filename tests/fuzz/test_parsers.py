"""The first inputs of each search. `python -m tests.fuzz` goes on from them."""

import pytest

from tests.fuzz.search import TARGETS, Search, opened

QUICK = {
    "calls": (150, ["calls", "thinking", "content"]),
    "durations": (300, ["read", "refused"]),
    "gbnf": (100, ["compiled", "refused"]),
    "gguf": (80, ["refused", "shown", "translated", "projector translated", "taken as it is"]),
    "harmony": (150, ["calls", "thinking", "content"]),
    "loading": (150, ["writer", "embedder", "reranker", "refused"]),
    "modelfile": (300, ["read", "refused"]),
    "names": (300, ["valid name and valid digests", "refused name and refused digests"]),
    "regex": (80, ["compared", "compiled", "refused"]),
    "safetensors": (100, ["converted", "read", "refused"]),
    "schema": (100, ["validated", "refused"]),
    "template": (250, ["rendered", "failed to run", "not parsed"]),
    "tiff": (100, ["decoded", "refused"]),
}
"""How many inputs, and the outcomes that show them to get deep."""


def test_no_target_is_left_out():
    assert {*QUICK, "routes"} == set(TARGETS)


@pytest.mark.parametrize("name", QUICK)
def test_no_input_breaks_the_parser(name, tmp_path):
    inputs, outcomes = QUICK[name]
    with opened(name) as (draw, check):
        search = Search(draw, check, tmp_path, name)
        search.run(seed=0, inputs=inputs)
        search.close()
    assert not search.failures, search.report()
    assert set(outcomes) <= set(search.outcomes), search.report()
