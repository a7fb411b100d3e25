from hypothesis import given
from hypothesis import strategies as st

from ollama_native.engine.sequence import SameBatch, Sequence


def test_shortening_keeps_the_start_and_fills_half_of_the_rest_from_the_end():
    sequence = Sequence(list(range(370)))
    assert sequence.shorten(128, keep=4) == range(4, 308)
    assert sequence.tokens == [0, 1, 2, 3, *range(308, 370)]


def test_a_span_on_either_edge_of_the_cut_goes_whole():
    sequence = Sequence(list(range(41)), [SameBatch(2, 6), SameBatch(20, 25), SameBatch(30, 35)])
    assert sequence.shorten(40, keep=4) == range(2, 25)
    assert sequence.spans == [SameBatch(7, 12)]


@given(num_ctx=st.integers(4, 60), excess=st.integers(1, 60), keep=st.integers(0, 200), data=st.data())
def test_what_is_left_fits_and_has_only_whole_spans(num_ctx, excess, keep, data):
    length = num_ctx + excess
    start = data.draw(st.integers(0, length - 1))
    stop = data.draw(st.integers(start + 1, min(length, start + num_ctx)))
    sequence = Sequence(list(range(length)), [SameBatch(start, stop)])
    sequence.shorten(num_ctx, keep)
    assert len(sequence.tokens) <= num_ctx
    assert sequence.tokens[-1] == length - 1
    spanned = [token for span in sequence.spans for token in sequence.tokens[span.start : span.stop]]
    assert spanned == [token for token in sequence.tokens if start <= token < stop]
    assert spanned in ([], list(range(start, stop)))
