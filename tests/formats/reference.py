"""Tiny seeded models of transformers, and the check that a conversion gives their logits however it is run."""

import copy

import numpy as np
import torch

from ollama_native import Model
from ollama_native.native import core
from tests.formats import vocabularies
from tests.formats.checkpoints import VOCAB_SIZE

SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "max_position_embeddings": 256,
    "vocab_size": VOCAB_SIZE,
}
DECODER = SIZES | {"num_key_value_heads": 2, "bos_token_id": 1, "eos_token_id": 2}
WINDOW = 16
"""A sliding window that every sequence here outgrows."""

_FIRST, _OTHER, _TAIL = (np.random.default_rng(n).integers(3, VOCAB_SIZE, n).tolist() for n in (70, 40, 20))
_FORK_AT = 30


def saved(folder, model_class, settings, *, dtype=torch.float32, adjust=None, **saving):
    """`adjust(name, parameter)` may change a parameter in place. `saving` goes to `save_pretrained`."""
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**copy.deepcopy(settings))).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            # The usual start, with unit norms and zero biases, would hide a swapped or missing tensor.
            parameter.normal_(float(bool((parameter == 1).all())), 0.15)
            if adjust:
                adjust(name, parameter)
            parameter.copy_(parameter.to(dtype))
    copy.deepcopy(model).to(dtype).save_pretrained(folder, **saving)
    return model


def tolerance(layers):
    """For F32 weights, as a share of the length of a row of logits or of a vector.

    A layer rounds five things to F16 (queries, keys, attention weights, values, GELU), each by up to 2**-11. Such
    errors add in quadrature. Attention scores reach about 3, and so multiply them by as much.
    """
    return 3 * 2**-11 * (5 * layers) ** 0.5


def errors(found, expected):
    return np.linalg.norm(np.asarray(found) - expected, axis=-1) / np.linalg.norm(expected, axis=-1)


def assert_same_logits(path, reference):
    """Cold, cached, forked and batched, and then as requests. Returns the worst error."""
    limit = tolerance(reference.config.get_text_config().num_hidden_layers)
    worst = {
        case: float(errors(rows, _logits(reference, tokens)[-len(rows) :]).max()) for case, tokens, rows in _runs(path)
    }
    assert max(worst.values()) < limit, worst
    _assert_same_replies(path, reference, limit)
    return max(worst.values())


def _logits(reference, tokens):
    with torch.no_grad():
        return reference(torch.tensor([tokens]), use_cache=False).logits[0].numpy()


def _runs(path):
    """Each case, the tokens of its sequence, and the logits after the last of them."""
    model = core.Model([path])
    context = core.Context(model, n_ctx=512, n_batch=128, n_seq=4, n_outputs=128, threads=1)

    def step(*runs):
        batch = core.Batch()
        ends = [batch.add(sequence, tokens, context.positions(sequence)[1], len(tokens)) for sequence, tokens in runs]
        assert context.process(batch)
        return [
            [context.logits(row) for row in range(end + 1 - len(tokens), end + 1)]
            for end, (_, tokens) in zip(ends, runs, strict=True)
        ]

    yield "cold", _FIRST, step((0, _FIRST))[0]
    step((1, _FIRST[:_FORK_AT]))
    checkpoint = context.checkpoint(1) if model.is_recurrent else None
    rest = step((1, _FIRST[_FORK_AT:-3]))[0] + [step((1, [token]))[0][0] for token in _FIRST[-3:]]
    yield "cached", _FIRST, rest
    context.copy(1, 2)
    assert context.restore(2, checkpoint) if checkpoint else context.remove(2, _FORK_AT)
    forked, other, source = step((2, _TAIL), (3, _OTHER), (1, _TAIL[:1]))
    yield "forked", _FIRST[:_FORK_AT] + _TAIL, forked
    yield "batched", _OTHER, other
    yield "source of the fork", _FIRST + _TAIL[:1], source


def _assert_same_replies(path, reference, limit):
    """The engine and its prompt cache, which show only the likeliest tokens."""
    start = " ".join(vocabularies.TEXTS[:2])
    prompts = [f"{start} {text}" for text in vocabularies.TEXTS[2:]]
    with Model(path, num_thread=1) as model:
        # A token that is half a character, or ends the reply, would come without its log probabilities.
        options = {"temperature": 0, "num_predict": 1, "logit_bias": {model.tokenize("a")[-1]: 100}}
        replies = [model.generate(start, raw=True, top_logprobs=5, **options)]
        replies += model.generate(prompts, raw=True, top_logprobs=5, **options)
        assert all(reply.cached_tokens > WINDOW for reply in replies[1:])
        for prompt, reply in zip([start, *prompts], replies, strict=True):
            logits = _logits(reference, model.tokenize(prompt))[-1]
            expected = torch.tensor(logits).log_softmax(-1).topk(5).values
            found = [top.logprob for top in reply.logprobs[0].top_logprobs]
            # No single logit is off by more than four times the typical one.
            np.testing.assert_allclose(found, expected, atol=4 * limit * np.sqrt(np.mean(logits**2)))
