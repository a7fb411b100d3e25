"""One reply in the making: what follows from each token that is sampled for it."""

import time
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ollama_native.engine.grammar.matcher import GrammarError, Matcher
from ollama_native.engine.guide import Guide, Vocabulary
from ollama_native.engine.loop import Job
from ollama_native.engine.repetition import SAME_TOKEN_LIMIT, is_runaway
from ollama_native.engine.sequence import Sequence
from ollama_native.engine.text import TextStream
from ollama_native.errors import InvalidRequestError
from ollama_native.events import Done, DoneReason, Failed, Logprob, Sink
from ollama_native.native import core
from ollama_native.options import Options

WINDOWS_LIMIT = 10
"""A reply with no `num_predict` ends after so many times `num_ctx` tokens, as in Ollama."""
FILL_CONTEXT = -2
"""The `num_predict` that asks for a reply up to the end of the window."""

Choice = tuple[int, list[tuple[int, float]]]
"""A token, and the log probabilities of it and of its alternatives."""
Draw = tuple[core.Sampler, int, int | None, bytes | None, bool]
"""A sampler, and the arguments of its `sample` after the context."""


@dataclass(frozen=True)
class Task:
    """A request as the engine sees it. Its prompt is not empty and fits the window."""

    sequence: Sequence
    options: Options
    keep: int
    """The leading tokens that a context shift spares."""
    shift: bool = True
    top_logprobs: int | None = None
    truncated_tokens: int = 0
    context: tuple[int, ...] | None = None
    """What goes before the reply's tokens in `Done.context`, if that is wanted."""
    guide: Guide | None = None


def make_sampler(model: core.Model, task: Task, num_ctx: int) -> core.Sampler:
    options = task.options
    window = num_ctx if options.repeat_last_n < 0 else options.repeat_last_n
    sampler = core.Sampler(
        model,
        temperature=options.temperature,
        top_k=options.top_k,
        top_p=options.top_p,
        min_p=options.min_p,
        typical_p=options.typical_p,
        mirostat=options.mirostat,
        mirostat_tau=options.mirostat_tau,
        mirostat_eta=options.mirostat_eta,
        seed=None if options.seed == -1 else options.seed % 2**32,
        logit_bias=dict(options.logit_bias.items()),
        repeat_last_n=window,
        repeat_penalty=options.repeat_penalty,
        presence_penalty=options.presence_penalty,
        frequency_penalty=options.frequency_penalty,
    )
    # All text of the prompt counts, whether or not the cache spares us from evaluating it.
    sampler.accept(task.sequence.text_tokens())
    return sampler


class Generation(Job):
    def __init__(self, task: Task, sampler: core.Sampler, vocabulary: Vocabulary, num_ctx: int, sink: Sink) -> None:
        super().__init__(sink)
        self.task = task
        self.sampler = sampler
        self.reply: list[int] = []
        self.draft_tokens = self.accepted_draft_tokens = 0
        self._vocabulary = vocabulary
        self._prompt_tokens = len(task.sequence.tokens)
        self._guide = task.guide
        self._text = TextStream(task.options.stop)
        self._forced_run = 0
        self._limit = WINDOWS_LIMIT * num_ctx
        if task.options.num_predict > 0:
            self._limit = min(self._limit, task.options.num_predict)
        if not task.shift or task.options.num_predict == FILL_CONTEXT:
            self._limit = min(self._limit, max(1, num_ctx - self._prompt_tokens))
        self._cached_tokens = 0
        self._started_ns = self._first_token_ns = 0

    @property
    def remaining_tokens(self) -> int:
        """The most that the reply can still grow by."""
        return self._limit - len(self.reply)

    @property
    def _grammar(self) -> Matcher | None:
        return self._guide.matcher if self._guide else None

    def begin(self, cached_tokens: int) -> None:
        """Called before each step that evaluates some of its tokens."""
        if not self._started_ns:
            self.start()
            self._started_ns = time.perf_counter_ns()
            self._cached_tokens = cached_tokens

    def draw(self, row: int) -> Draw | None:
        """What `sample` would first ask of the sampler, if anything. It needs no logits yet."""
        if not (grammar := self._grammar):
            return self.sampler, row, self.task.top_logprobs, None, not self._guide
        if grammar.next_forced is not None:
            return None
        try:
            return self.sampler, row, self.task.top_logprobs, grammar.mask(), True
        except GrammarError:  # `sample` will meet it too.
            return None

    def sample(self, context: core.Context, row: int, drawn: Choice | None = None) -> None:
        """Chooses the next token from a row of the last batch, and accepts it. `drawn` is the result of its `draw`.

        The reply grows by exactly one token unless it ends. Raises `RuntimeError` or `ValueError` if it cannot go on.
        """
        try:
            self._sample(context, row, drawn)
        except GrammarError as error:
            self.emit(Failed(InvalidRequestError(str(error))))
        except RuntimeError:
            if not self._bias_bans_all(context.logits(row)):
                raise
            tokens = "token that the format allows next" if self._grammar else "token"
            self.emit(Failed(InvalidRequestError(f'option "logit_bias" bans every {tokens}; ban fewer tokens')))

    def _sample(self, context: core.Context, row: int, drawn: Choice | None) -> None:
        self._accept(*self._choose(context, row, drawn))
        # Nothing is left for the model to decide, so it need not see the rest.
        if self._guide and not self.ended and self.task.top_logprobs is None and self._guide.forces_the_rest:
            for token in self.forced_tokens()[: self.remaining_tokens]:
                self._forced_run += 1
                self._accept(token, [])

    def _choose(self, context: core.Context, row: int, drawn: Choice | None = None) -> Choice:
        grammar, alternatives = self._grammar, self.task.top_logprobs
        if grammar and (token := grammar.next_forced) is not None:
            self.sampler.accept([token])
            self._forced_run += 1
            return token, [] if alternatives is None else self.sampler.logprobs(context, row, token, alternatives)
        self._forced_run = 0
        if self._guide and not grammar:
            return self._choose_admitted(self._guide, context, row, drawn)
        return drawn or self.sampler.sample(context, row, alternatives, grammar.mask() if grammar else None)

    def _choose_admitted(self, guide: Guide, context: core.Context, row: int, drawn: Choice | None) -> Choice:
        """Draws again, without it, for as long as the guide refuses a token."""
        allowed = bytearray()
        while True:
            mask = bytes(allowed) or None
            token, logprobs = drawn or self.sampler.sample(context, row, self.task.top_logprobs, mask, accept=False)
            drawn = None
            if guide.admits(token):
                self.sampler.accept([token])
                return token, logprobs
            if guide.divert(token):
                return self._choose(context, row)
            allowed = allowed or bytearray(b"\xff" * (len(context.logits(row)) // 8 + 1))
            allowed[token // 8] &= ~(1 << token % 8)

    def _bias_bans_all(self, logits: NDArray[np.float32]) -> bool:
        """Tells the request's fault from the model's, whose logits may not be numbers."""
        allowed = np.isfinite(logits)
        if self._grammar:
            bits = np.frombuffer(self._grammar.mask(), np.uint8)
            allowed &= np.unpackbits(bits, count=len(logits), bitorder="little") > 0
        return bool(allowed.any() and np.isneginf(self.sampler.adjusted(logits)[allowed]).all())

    def forced_tokens(self) -> list[int]:
        """What the next calls of `sample` will choose whatever the logits are. Changes nothing."""
        return self._grammar.forced() if self._grammar else []

    def allowed_prefix(self, tokens: list[int]) -> int:
        """How many of these could come next, in this order. Changes nothing."""
        return self._grammar.allowed_prefix(tokens) if self._grammar else len(tokens)

    def _accept(self, token: int, logprobs: list[tuple[int, float]]) -> None:
        if not self.reply:
            self._first_token_ns = time.perf_counter_ns()
        self.reply.append(token)
        guide = self._guide
        may_stop = not guide or guide.may_stop
        if guide:
            guide.accept(token)
            may_stop &= guide.may_stop
        if token in self._vocabulary.end_tokens:
            self._finish("stop")
            return
        self.task.sequence.tokens.append(token)
        logprob = self._logprob(logprobs) if logprobs else None
        if text := self._text.push(self._vocabulary.piece(token), logprob, may_stop=may_stop):
            self.emit(text)
        if self._text.stopped or (guide and guide.complete):
            self._finish("stop")
        elif len(self.reply) >= self._limit:
            self._finish("length")
        elif self._forced_run < SAME_TOKEN_LIMIT and is_runaway(self.reply):
            self._finish("repetition")

    def _logprob(self, logprobs: list[tuple[int, float]]) -> Logprob:
        """From the first pair, with the others as its alternatives."""
        (token, logprob), *others = logprobs
        piece = self._vocabulary.piece(token)
        return Logprob(piece.decode(errors="replace"), logprob, piece, tuple(self._logprob([pair]) for pair in others))

    def _finish(self, reason: DoneReason) -> None:
        if text := self._text.flush():
            self.emit(text)
        sent = self.reply[: self._text.released_tokens]
        self.emit(
            Done(
                reason,
                prompt_tokens=self._prompt_tokens,
                cached_tokens=self._cached_tokens,
                generated_tokens=len(self.reply),
                # Never zero: clients divide by these.
                prompt_ns=max(1, self._first_token_ns - self._started_ns),
                generate_ns=max(1, time.perf_counter_ns() - self._first_token_ns),
                truncated_tokens=self.task.truncated_tokens,
                context=() if self.task.context is None else (*self.task.context, *sent),
                stop_string=self._text.stopped,
                draft_tokens=self.draft_tokens,
                accepted_draft_tokens=self.accepted_draft_tokens,
            )
        )
