import numpy as np
import pytest

from ollama_native.native import core
from tests.bindings.test_context import batch_of, next_logits, similar
from tests.models import native_model
from tests.test_architectures import WINDOW_TOKENS, on_our_kernels, write_model

TOKENS = list(range(100, 140))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return native_model(write_model(tmp_path_factory.mktemp("cells") / "gpt2.gguf", "gpt2"))


def context_of(model, n_seq=2, **settings):
    return core.Context(model, n_ctx=256, n_batch=256, n_seq=n_seq, threads=1, **settings)


@pytest.mark.parametrize("settings", [{}, {"n_seq": 1}, {"cache_type": "q8_0"}, {"flash_attention": False}], ids=str)
def test_imported_cells_continue_as_computed_ones_do(tiny, settings):
    source, target = context_of(tiny, **settings), context_of(tiny, **settings)
    next_logits(source, 0, TOKENS[:30], 0)
    first, second = source.export_cells(0, 0, 16), source.export_cells(0, 16, 30)
    assert source.positions(0) == (0, 30)
    assert target.import_cells(0, first, 5)
    assert target.import_cells(0, first, 16)
    assert target.import_cells(0, second, 30)
    found, expected = (next_logits(context, 0, TOKENS[30:], 30) for context in (target, source))
    assert similar(found, expected)
    # Upstream's attention rounds by where the cells lie in the pool.
    if on_our_kernels() and set(settings) <= {"n_seq"}:
        assert np.array_equal(found, expected)


def test_the_sequence_whose_id_is_borrowed_keeps_its_cells(tiny):
    context = context_of(tiny)
    next_logits(context, 0, TOKENS, 0)
    expected = next_logits(context, 1, TOKENS[20:], 0)
    assert context.remove(1, 19)
    state = context.export_cells(0, 30, 40)
    assert context.remove(0, 30)
    assert context.import_cells(0, state, 40)
    assert (context.positions(0), context.positions(1)) == ((0, 40), (0, 19))
    assert similar(next_logits(context, 1, TOKENS[-1:], 19), expected)


def test_cells_that_do_not_fit_or_follow_change_nothing(tiny):
    context = context_of(tiny)
    next_logits(context, 0, TOKENS, 0)
    head, tail = context.export_cells(0, 0, 20), context.export_cells(0, 20, 40)
    assert not context.import_cells(1, tail, 40)
    assert not context.import_cells(1, head, 21)
    assert not context.import_cells(1, head[:-1], 20)
    assert not context_of(tiny, cache_type="q8_0").import_cells(1, head, 20)
    assert context.process(batch_of((0, TOKENS * 5, 40)))
    assert not context.import_cells(1, head, 20)
    assert (context.positions(0), context.positions(1)) == ((0, 240), (0, 0))
    # No failure has kept a cell.
    assert context.process(batch_of((1, TOKENS[:16], 0)))


@pytest.mark.parametrize("arguments", [(2, 0, 1), (0, -1, 5), (0, 5, 5), (0, 30, 41), (1, 0, 1), (0, -(2**31), 5)])
def test_a_range_that_is_not_held_is_refused(tiny, arguments):
    context = context_of(tiny)
    next_logits(context, 0, TOKENS, 0)
    with pytest.raises(ValueError, match="must be"):
        context.export_cells(*arguments)


def test_a_context_says_how_much_it_can_export(tiny, tmp_path):
    sliding, crowded = context_of(native_model(write_model(tmp_path / "gemma2", "gemma2"))), context_of(tiny, n_seq=256)
    assert context_of(tiny).most_exported_cells == 256
    assert sliding.most_exported_cells == WINDOW_TOKENS
    assert crowded.most_exported_cells == 0
    with pytest.raises(ValueError, match="cannot import"):
        crowded.import_cells(0, b"", 1)
    with pytest.raises(ValueError, match="cannot import"):
        sliding.import_state(0, b"", 1)


def test_a_hybrid_model_takes_cells_and_then_the_state_at_their_end(tmp_path):
    model = native_model(write_model(tmp_path / "lfm2", "lfm2"))
    source, target = context_of(model), context_of(model)
    next_logits(source, 0, TOKENS[:30], 0)
    state = bytes(source.checkpoint(0))
    expected = next_logits(source, 0, TOKENS[30:], 30)
    cells = source.export_cells(0, 0, 32)
    # Its id is borrowed for the cells.
    next_logits(target, 1, TOKENS[:30], 0)
    for stop, offered, length in ((29, state, 30), (29, state, 29), (31, state, 31), (30, state[:-1], 30)):
        assert target.import_cells(0, cells, stop)
        assert not target.import_state(0, offered, length)
        assert target.positions(0) == (0, 0)
    next_logits(target, 0, TOKENS[:10], 0)
    assert target.import_cells(0, cells, 20)
    assert target.remove(0, 10)
    next_logits(target, 0, TOKENS[10:12], 10)
    assert target.import_cells(0, cells, 30)
    assert target.import_state(0, state, 30)
    assert all(similar(next_logits(target, sequence, TOKENS[30:], 30), expected) for sequence in (0, 1))
