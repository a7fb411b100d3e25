"""A large body is counted in slices and read by another decoder, and neither may change the outcome."""

import json

import pytest

from ollama_native import InvalidRequestError, limits
from ollama_native.wire import json_input


@pytest.mark.parametrize("size", range(1, 8))
def test_the_count_does_not_depend_on_where_slices_end(monkeypatch, check_edge, size):
    monkeypatch.setattr(json_input, "_SLICE_BYTES", size)
    texts = ["\\", '\\"', '",', '\\\\",[', "{:"] * 4
    check_edge(limits.JSON_VALUES, 19, lambda count: json_input.check_count(json.dumps(texts[:count]).encode()))


@pytest.mark.parametrize(
    "text",
    [
        *('{"a": 1, "a": 2.5e300, "b": 1e999, "c": 123456789012345678901234567890}', '"\\ud83d\\ude42 é"', "{} junk"),
        *('"\\ud83d"', "\ufeff[]", '{"a": ', "[" * 5000, ""),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_a_large_body_means_what_a_small_one_does(text):
    def outcome(body):
        try:
            return json_input.load_json(body)
        except InvalidRequestError as error:
            return str(error).partition(":")[0]

    assert outcome(text.encode().ljust(2**21)) == outcome(text.encode())


@pytest.mark.parametrize("escaped", [False, True])
def test_a_long_text_with_an_emoji_is_refused_before_it_is_built(monkeypatch, escaped):
    def load(value):
        return json_input.load_json(json.dumps(value, ensure_ascii=escaped).encode())

    monkeypatch.setenv(limits.PROMPT.variable, "1MiB")
    long = "a" * 2**21
    for text in (f"🙂{long}", f"{long}🙂"):
        with pytest.raises(limits.TooLargeError, match=limits.PROMPT.advice):
            load({"prompt": text})
    for within in ({"prompt": "🙂", "images": [long], "system": "🙂"}, "🙂" * 2**18):
        assert load(within) == within
