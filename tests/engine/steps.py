"""Watches and steers the steps of a real model."""

from ollama_native.engine.drafting.cost import StepCost
from ollama_native.engine.drafting.model import DraftModel
from ollama_native.native import core


def watch(monkeypatch):
    """A list that gets the number of tokens in each batch that a model, and not its draft model, evaluates.

    It stays empty for a recurrent model.
    """
    sizes, process = [], core.Context.process

    def recorded(context, batch):
        fits = process(context, batch)
        if fits and context.n_outputs > context.n_seq:
            sizes.append(len(batch))
        return fits

    monkeypatch.setattr(core.Context, "process", recorded)
    return sizes


def make_drafts_free(monkeypatch):
    """So that what is drafted does not depend on the machine or its load."""
    monkeypatch.setattr(StepCost, "relative", lambda *_: 1.0)
    monkeypatch.setattr(StepCost, "change", lambda *_: 0.0)
    monkeypatch.setattr(DraftModel, "step_s", lambda *_: 0.0)
