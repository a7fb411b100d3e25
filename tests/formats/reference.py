"""Tiny seeded models of transformers, and how near to their logits a conversion must come."""

import copy

import numpy as np
import torch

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
