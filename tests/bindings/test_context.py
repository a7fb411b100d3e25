import gc
import threading

import numpy as np
import pytest

from ollama_native.native import core
from tests.models import native_model
from tests.test_architectures import write_model

TOKENS = list(range(1000, 1040))


def batch_of(*runs):
    batch = core.Batch()
    for run in runs:
        batch.add(*run)
    return batch


def next_logits(context, sequence, tokens, position):
    assert context.process(batch_of((sequence, tokens, position, True)))
    return context.logits(len(tokens) - 1)


def similar(first, second):
    return np.corrcoef(first, second)[0, 1] > 0.999


def test_a_copy_continues_as_its_source_does(context):
    whole = next_logits(context, 0, TOKENS, 0)
    context.copy(0, 1)
    assert context.remove(1, 30)
    assert (context.positions(0), context.positions(1)) == ((0, 40), (0, 30))
    assert similar(next_logits(context, 1, TOKENS[30:], 30), whole)


def test_a_full_cache_refuses_a_batch_and_stays_as_it_was(context):
    for position in range(0, 240, 40):
        assert context.process(batch_of((0, TOKENS, position)))
    assert not context.process(batch_of((1, TOKENS, 0)))
    assert (context.positions(0), context.positions(1)) == ((0, 240), (0, 0))


def test_a_run_can_have_logits_for_several_tokens(model):
    context = core.Context(model, n_ctx=256, n_batch=64, n_seq=2, n_outputs=4, threads=2)
    alone = next_logits(context, 0, TOKENS[:38], 0)
    assert context.process(batch_of((1, TOKENS, 0, 3)))
    assert similar(context.logits(37), alone)
    with pytest.raises(ValueError, match="has no logits"):
        context.logits(36)


def test_contexts_share_threads_that_outlive_the_first(model):
    first = core.Context(model, n_ctx=256, n_batch=64, n_seq=1, threads=2)
    expected = next_logits(first, 0, TOKENS, 0)
    second = core.Context(model, n_ctx=256, n_batch=64, n_seq=1, threads=first.threads)
    del first
    assert similar(next_logits(second, 0, TOKENS, 0), expected)


def test_a_checkpoint_takes_a_copy_of_a_recurrent_sequence_back(tmp_path, context):
    hybrid = native_model(write_model(tmp_path / "hybrid.gguf", "lfm2"))
    recurrent, tokens = core.Context(hybrid, n_ctx=256, n_batch=64, n_seq=2, threads=1), list(range(10, 40))
    next_logits(recurrent, 0, tokens[:20], 0)
    checkpoint = recurrent.checkpoint(0)
    expected = next_logits(recurrent, 0, tokens[20:], 20)
    with pytest.raises(ValueError, match="from within the sequence"):
        recurrent.restore(1, checkpoint)
    with pytest.raises(ValueError, match="from this model"):
        context.restore(0, checkpoint)
    with pytest.raises(ValueError, match="not empty"):
        recurrent.checkpoint(1)
    recurrent.copy(0, 1)
    assert not recurrent.remove(1, 20)
    assert recurrent.restore(1, checkpoint)
    assert (checkpoint.length, recurrent.positions(0)[1], recurrent.positions(1)[1]) == (20, 30, 20)
    assert next_logits(recurrent, 1, tokens[20:], 20) == pytest.approx(expected, abs=1e-4)


def test_log_probabilities_are_the_models_own(model, context):
    logits = next_logits(context, 0, TOKENS, 0).astype(float)
    expected = logits - np.logaddexp.reduce(logits)
    token, logprobs = core.Sampler(model, temperature=0.5, logit_bias={77: 100}).sample(context, 39, 3)
    assert [token for token, _ in logprobs] == [77, *np.argsort(-logits)[:3]]
    assert token == 77
    assert [logprob for _, logprob in logprobs] == pytest.approx([expected[token] for token, _ in logprobs], abs=1e-4)


WRONG_CALLS = {
    "an empty batch": lambda model, context: context.process(core.Batch()),
    "an empty run": lambda model, context: batch_of((0, [], 0)),
    "too large a batch": lambda model, context: context.process(batch_of((0, [1] * 65, 0))),
    "a token past the vocabulary": lambda model, context: context.process(batch_of((0, [model.n_vocab], 0))),
    "a negative token": lambda model, context: context.process(batch_of((0, [-1], 0))),
    "an unknown sequence": lambda model, context: context.process(batch_of((2, [1], 0))),
    "a negative position": lambda model, context: context.process(batch_of((0, [1], -1))),
    "a huge position": lambda model, context: context.process(batch_of((0, [1, 2], 2**31 - 1))),
    "a gap in positions": lambda model, context: context.process(batch_of((0, [1], 0), (0, [1], 5))),
    "too many outputs": lambda model, context: context.process(batch_of(*[(0, [1], i, True) for i in range(3)])),
    "more logits than tokens": lambda model, context: batch_of((0, [1], 0, 2)),
    "too many logits in a run": lambda model, context: context.process(batch_of((0, [1, 2, 3], 0, 3))),
    "a checkpoint of attention alone": lambda model, context: (next_logits(context, 1, [1], 0), context.checkpoint(1)),
    "fewer outputs than sequences": lambda model, _: core.Context(
        model, n_ctx=8, n_batch=8, n_seq=2, n_outputs=1, threads=1
    ),
    "threads that are None": lambda model, _: core.Context(model, n_ctx=8, n_batch=8, n_seq=1, threads=None),
    "logits before a batch": lambda model, context: context.logits(0),
    "a row without logits": lambda model, context: (next_logits(context, 1, [1, 2], 0), context.logits(0)),
    "sampling a missing row": lambda model, context: core.Sampler(model).sample(context, -1),
    "an embedding of a text model": lambda model, context: context.embedding(0),
    "removing an unknown sequence": lambda model, context: context.remove(300),
    "copying to an unknown sequence": lambda model, context: context.copy(0, -5),
    "copying onto itself": lambda model, context: context.copy(0, 0),
    "positions of an unknown sequence": lambda model, context: context.positions(2),
    "more sequences than rows": lambda model, _: core.Context(model, n_ctx=8, n_batch=2, n_seq=3, threads=1),
    "a batch beyond the context": lambda model, _: core.Context(model, n_ctx=8, n_batch=9, n_seq=1, threads=1),
    "no threads": lambda model, _: core.Context(model, n_ctx=8, n_batch=8, n_seq=1, threads=0),
    "no model": lambda model, _: core.Context(None, n_ctx=8, n_batch=8, n_seq=1, threads=1),
    "no files": lambda model, _: core.Model([]),
    "a missing file": lambda model, _: core.Model([b"/nowhere/\xff.gguf"]),
    "the piece of a bad token": lambda model, _: core.Tokenizer(model).piece(10**6),
    "decoding a bad token": lambda model, _: core.Tokenizer(model).decode([-1]),
    "a bias for a bad token": lambda model, _: core.Sampler(model, logit_bias={10**6: 1.0}),
    "accepting a bad token": lambda model, _: core.Sampler(model).accept([10**6]),
    "too few logits": lambda model, _: core.Sampler(model).choose(np.zeros(3)),
    "an unknown mirostat": lambda model, _: core.Sampler(model, mirostat=3),
    "a broken template": lambda model, _: core.ChatTemplate(model, "{% if %}"),
    "messages that are not JSON": lambda model, _: core.ChatTemplate(model, "{{ messages[0].content }}").render("["),
    "an unknown type": lambda model, _: core.quantize("a", "b", "Q9"),
    "quantising a missing file": lambda model, _: core.quantize("/nowhere/a", "/nowhere/b", "Q4_0"),
    "weights of the wrong width": lambda *_: core.Node.matmul(
        np.zeros((1, 9)), np.ones((1, 32)), kernels="off", threads=1
    ),
}


@pytest.mark.parametrize("name", WRONG_CALLS)
def test_a_wrong_call_raises_and_leaves_the_context_usable(model, context, name, capfd):
    with pytest.raises((ValueError, RuntimeError, TypeError), match=r"\w"):
        WRONG_CALLS[name](model, context)
    assert np.isfinite(next_logits(context, 0, [1, 2], 0)).all()
    assert capfd.readouterr().err == ""


def test_a_dry_run_predicts_memory_and_cannot_compute(text_gguf, context):
    outline = core.Context(native_model(text_gguf, dry_run=True), n_ctx=256, n_batch=64, n_seq=2, threads=2)

    def total(context):
        return sum(map(sum, context.memory().values()))

    # A mapped file counts from its first tensor on the CPU to its last.
    assert total(outline) == pytest.approx(total(context), rel=0.25)
    with pytest.raises(ValueError, match="dry run"):
        outline.process(batch_of((0, [1], 0)))


def test_a_context_keeps_its_model_alive(text_gguf):
    context = core.Context(native_model(text_gguf), n_ctx=256, n_batch=64, n_seq=1, threads=2)
    gc.collect()
    assert np.isfinite(next_logits(context, 0, TOKENS, 0)).all()


def test_python_runs_while_a_batch_does(model):
    context = core.Context(model, n_ctx=4096, n_batch=4096, n_seq=1, threads=1)
    batch, calling = batch_of((0, [7] * 4096, 0)), threading.Event()
    if model.gpus:
        pytest.skip("only the CPU can be interrupted")
    # The other thread could not interrupt if this one held the GIL.
    threading.Thread(target=lambda: (calling.wait(), context.interrupt())).start()
    calling.set()
    with pytest.raises(RuntimeError, match="interrupted"):
        context.process(batch)


def test_a_split_cache_copies_a_sequence_and_gives_each_its_own_room(model):
    context = core.Context(model, n_ctx=512, n_batch=64, n_seq=2, threads=1, split=True)
    next_logits(context, 0, TOKENS[:8], 0)
    context.copy(0, 1)
    expected = next_logits(context, 0, [5], 8)
    context.remove(0)
    next_logits(context, 0, TOKENS[8:16], 0)
    assert similar(next_logits(context, 1, [5], 8), expected)
    assert (context.is_split, context.lists_cells, context.most_exported_cells) == (True, False, 0)
    with pytest.raises(ValueError, match="n_seq divides"):
        core.Context(model, n_ctx=511, n_batch=64, n_seq=2, threads=1, split=True)
