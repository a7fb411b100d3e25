"""What a file makes of one fixed prompt."""

import numpy as np

from ollama_native.request import ModelSpec, Request
from tests.families.probe import Probe
from tests.formats import vocabularies

PROMPT = f"<s>DON'T split 12345 cafés</s>{' '.join(vocabularies.CORPUS)[:200]}"
"""Longer than a sliding window, with what tells pre-tokenizers apart, and with text right after special tokens."""


def logits(model, **options):
    """Of the prompt and the first tokens of its reply, which is kept from the few tokens that may end it."""
    with Probe(model if isinstance(model, ModelSpec) else ModelSpec("tiny", (model,)), **options) as probe:
        sampling = {"temperature": 0, "num_predict": 3, "logit_bias": dict.fromkeys(range(3), -np.inf)}
        (reply,) = probe.ask(Request(PROMPT, raw=True, options=sampling | {"draft_num_predict": 0}))
    return np.array([sample.logits for sample in reply.samples])
