import pytest

from ollama_native.formats.purpose import purpose


@pytest.mark.parametrize(
    ("keys", "tensors", "embeds", "ranks"),
    [
        ({"a.attention.causal": True, "b.pooling_type": 1}, ["output.weight"], False, False),
        ({"a.attention.causal": False}, [], True, False),
        ({"a.pooling_type": 0}, ["cls.weight"], True, False),
        ({"a.pooling_type": 4}, [], True, True),
        ({}, ["cls.output.weight"], True, True),
    ],
)
def test_a_models_purpose_follows_its_header(keys, tensors, embeds, ranks):
    assert purpose({"general.architecture": "a", **keys}, tensors) == (embeds, ranks)
