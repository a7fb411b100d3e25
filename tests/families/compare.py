"""Compares a model with transformers, in each of the ways that the engine can come to a row of logits."""

import itertools
import re
from pathlib import Path

import numpy as np

from ollama_native.request import ModelSpec, Request
from tests.families.probe import Probe
from tests.formats import vocabularies
from tests.formats.reference import WINDOW, errors

_WORDS = sorted(set(re.findall("[a-z]+", " ".join(vocabularies.CORPUS))))


class Comparison(Probe):
    """A loaded model whose every reply is checked against the oracle. `limit` replaces the oracle's tolerance."""

    def __init__(self, model: ModelSpec | Path, oracle, limit=None, **options):
        super().__init__(model if isinstance(model, ModelSpec) else ModelSpec("tiny", (model,)), **options)
        self.oracle, self._limit = oracle, limit
        self.worst = 0.0

    def words(self, seed, tokens):
        """A text of at least so many tokens. It starts with a space."""
        text, random = "", np.random.default_rng(seed)
        while len(self.oracle.tokens(text)) < tokens:
            text += f" {random.choice(_WORDS)}"
        return text

    def request(self, prompt, images=(), **options):
        """Its reply has no special token, so it runs to its length. The penalty keeps it from repeating one token."""
        banned = dict.fromkeys(self.oracle.tokenizer.get_added_tokens_decoder(), -np.inf)
        banned = {token: bias for token, bias in banned.items() if token < self.oracle.vocab_size}
        usual = {"temperature": 0, "num_predict": 4, "presence_penalty": 100, "draft_num_predict": 0}
        options = usual | options | {"logit_bias": banned | options.get("logit_bias", {})}
        return Request(prompt, raw=True, images=tuple(images), options=options)

    def check(self, *requests):
        replies = self.ask(*requests)
        for reply in replies:
            assert len(reply.samples) == reply.request.options["num_predict"]
            limit = self._limit or self.oracle.tolerance(images=bool(reply.request.images))
            error = self.error(reply)
            assert error < limit, f"the logits are off by {error:.2%}, and the limit is {limit:.2%}"
            self.worst = max(self.worst, error)
        return replies

    def error(self, reply):
        """The worst of a reply's rows. The prompt must have the oracle's tokens."""
        prompt, images = reply.request.prompt, reply.request.images
        assert self._plain(reply.prompt) == self.oracle.tokens(prompt, images)
        worst, longest, expected = 0.0, [], None
        for tokens, logits in reversed(reply.samples):
            if longest[: len(tokens)] != tokens:
                longest, expected = tokens, self.oracle.logits(self._plain(tokens), self.images_in(tokens, reply))
            worst = np.maximum(worst, errors(logits, expected[len(tokens) - 1]))
        return float(worst)

    def images_in(self, tokens, reply):
        """Those of the request whose rows are among `tokens`, of which none may be there in part."""
        rows, left, kept = iter(_rows(reply.prompt)), _rows(tokens), []
        for index in re.findall(r"\[img-(\d+)\]", reply.request.prompt):
            image = reply.request.images[int(index)]
            own = list(itertools.islice(rows, self.oracle.tokens("[img-0]", [image]).count(self.oracle.image_token)))
            if left[: len(own)] == own:
                kept.append(image)
                del left[: len(own)]
        assert not left, "an image was cut"
        return kept

    def _plain(self, tokens):
        return [self.oracle.image_token if token < 0 else token for token in tokens]


def _rows(tokens):
    return [token for token in tokens if token < 0]


def image_cells(tokens):
    """Where the rows of each image are, or of each tile if it has several."""
    groups = itertools.groupby(range(len(tokens)), lambda index: tokens[index] < 0)
    return [range(cells[0], cells[-1] + 1) for cells in (list(group) for is_row, group in groups if is_row)]


def cold(model):
    (reply,) = model.check(model.request(model.words(0, 12)))
    assert reply.done.cached_tokens == 0


def past_the_window(model):
    """The window is left behind in a reply, and in a prompt that is read in several steps."""
    (reply,) = model.check(model.request(model.words(0, 8), num_predict=WINDOW + 4))
    assert len(reply.prompt) < WINDOW
    (reply,) = model.check(model.request(model.words(1, 7 * WINDOW)))
    assert sum(len(run.cells) > 1 for run in reply.runs) > 1


def cached(model):
    """A recurrent model has to go back to a checkpoint, since the first reply is not in the second prompt."""
    text = model.words(0, 3 * WINDOW)
    (first,) = model.check(model.request(text))
    for prompt in text + model.words(1, 6), text:
        (reply,) = model.check(model.request(prompt))
        assert reply.runs[0].cells.start == reply.done.cached_tokens >= len(first.prompt) - 8


def forked(model):
    """Three requests read their common start once, and then the first goes on from what it has left."""
    prompts = [model.words(0, 2 * WINDOW) + model.words(seed, 12 + 6 * seed) for seed in (1, 2, 3)]
    leader, *forks = model.check(*map(model.request, prompts))
    for fork in forks:
        assert fork.runs[0].cells.start == fork.done.cached_tokens >= 2 * WINDOW
        assert fork.steps & leader.steps
    (source,) = model.check(model.request(prompts[0] + model.words(4, 4)))
    assert source.done.cached_tokens >= 2 * WINDOW


def batched(model):
    """Prompts share steps with each other and with replies."""
    requests = [model.request(f"{n}{model.words(n, size)}", num_predict=8) for n, size in enumerate((5, 30, 90))]
    short, _, long = replies = model.check(*requests)
    assert len(set.intersection(*(reply.steps for reply in replies))) > 2
    decoding = {run.step for run in short.runs if len(run.cells) == 1}
    assert any(run.step in decoding and len(run.cells) > 1 for run in long.runs)


def one_image(model):
    """The reply is text after an image, where M-RoPE's positions lag behind the cells."""
    (reply,) = model.check(model.request(f"{model.words(0, 6)}[img-0]{model.words(1, 4)}", [model.oracle.picture(0)]))
    assert reply.done.cached_tokens == 0


def two_images(model):
    images = [model.oracle.picture(0), model.oracle.picture(1, tall=True)]
    model.check(model.request(f"{model.words(0, 6)}[img-0]{model.words(1, 3)}[img-1]{model.words(2, 4)}", images))


TEXT_CASES = [cold, past_the_window, cached, forked, batched]
IMAGE_CASES = [one_image, two_images]


def assert_same_logits(model: ModelSpec | Path, oracle, cases=TEXT_CASES, limit=None):
    """Each case on a model that has just been loaded. Returns the worst error."""
    worst = 0.0
    for case in cases:
        with Comparison(model, oracle, limit) as comparison:
            case(comparison)
        worst = max(worst, comparison.worst)
    return worst
