"""Chooses the drafts of a step: those that promise the most tokens for the time, which may be none."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from ollama_native.engine.drafting.acceptance import Acceptance, Kind
from ollama_native.engine.drafting.cost import StepCost
from ollama_native.engine.drafting.lookup import History, Lookup
from ollama_native.engine.drafting.model import DraftModel
from ollama_native.engine.generation import Generation

log = logging.getLogger(__name__)

LONGEST_DRAFT_TOKENS = 15
"""With the token before it, one pass of our kernels over the weights."""
LEAST_CHANCE = 0.05
LEAST_GAIN = 1.04
"""Less is within the error of the estimates."""
LEAD_IN_TOKENS = 4
"""A reply is remembered with the end of its prompt, so that the start of the next can be guessed."""
TRIAL_STEPS, SHORTEST_REST_STEPS, LONGEST_REST_STEPS = 8, 32, 4096
"""A draft model that does not pay is tried again for a few steps, after rests that double in length."""

_FORCED = Kind("grammar", 0.98)
_MODEL = Kind("draft model, whatever its confidence", 0.6)
_MODEL_BY_CONFIDENCE = [Kind("draft model", chance) for chance in (0.2, 0.35, 0.5, 0.7, 0.9)]


@dataclass
class _Guess:
    tokens: list[int] = field(default_factory=list)
    kinds: list[Kind] = field(default_factory=list)
    chances: list[float] = field(default_factory=list)
    """That the reply goes on with all tokens up to each."""

    @property
    def chance(self) -> float:
        return self.chances[-1] if self.chances else 1.0

    def add(self, token: int, kind: Kind, acceptance: Acceptance) -> None:
        self.chances.append(self.chance * acceptance.chance(kind))
        self.tokens.append(token)
        self.kinds.append(kind)


@dataclass(eq=False)
class _Reply:
    job: Generation
    lookup: Lookup
    acceptance: Acceptance
    seen_tokens: int
    room_tokens: int = 0
    looked_up: _Guess = field(default_factory=_Guess)
    modelled: _Guess = field(default_factory=_Guess)

    @property
    def guess(self) -> _Guess:
        return self.modelled if self.modelled.tokens else self.looked_up

    def learn(self) -> list[int]:
        """Returns the tokens that are new. They test the last guesses, even those that no step was asked to check."""
        new = self.job.reply[self.seen_tokens :]
        self.seen_tokens += len(new)
        for guess in (self.looked_up, self.modelled):
            for token, guessed, kind in zip(new, guess.tokens, guess.kinds, strict=False):
                self.acceptance.record(kind, right=token == guessed)
                if guess is self.modelled:
                    self.acceptance.record(_MODEL, right=token == guessed)
                if token != guessed:
                    break
        return new


class Drafter:
    _cost_kind: type[StepCost] = StepCost

    def __init__(self, num_ctx: int, most_rows: int, piece: Callable[[int], bytes], model: DraftModel | None) -> None:
        """A step has logits for `most_rows` tokens."""
        self.cost = self._cost_kind()
        self.width = 1
        """The length to which the runs of the last proposal are to be padded."""
        self._num_ctx = num_ctx
        self._most_rows = most_rows
        self._continues_word = lambda token: piece(token)[:1].isalnum()
        self._model = model
        self._history = History()
        self._acceptance = Acceptance()
        self._replies: dict[Generation, _Reply] = {}
        self._rest_steps, self._rested_steps = SHORTEST_REST_STEPS, 0

    def propose(self, jobs: list[Generation]) -> dict[Generation, list[int]]:
        """For a step in which these jobs, and no others, evaluate one token each."""
        guesses, spent = self._guess(jobs)
        chances = sorted([chance for guess in guesses.values() for chance in guess.chances], reverse=True)
        count = self._best_size(len(jobs), chances, spent)[0]
        if not count:
            return {}
        guessing = list(guesses)
        ranked = sorted((-chance, index) for index, job in enumerate(guessing) for chance in guesses[job].chances)
        sizes = Counter(guessing[index] for _, index in ranked[:count])
        return {job: guesses[job].tokens[:size] for job, size in sizes.items()}

    def remove(self, job: Generation) -> None:
        if reply := self._replies.pop(job, None):
            reply.learn()
            self._history.add(job.task.sequence.tokens[-len(job.reply) - LEAD_IN_TOKENS :])

    def _guess(self, jobs: list[Generation]) -> tuple[dict[Generation, _Guess], float]:
        """For each job that allows drafts. Also the time that the draft model took, in `cost`'s unit."""
        replies = [self._look_up(job) for job in jobs if job.task.options.draft_num_predict]
        spent = self._ask_model(self._model, len(jobs), replies) if self._model and replies else 0.0
        return {reply.job: reply.guess for reply in replies}, spent

    def _look_up(self, job: Generation) -> _Reply:
        tokens = job.task.sequence.tokens
        if reply := self._replies.get(job):
            reply.lookup.extend(reply.learn())
            if len(reply.lookup) != len(tokens):  # after a context shift
                reply.lookup = self._lookup(tokens)
        else:
            reply = self._replies[job] = _Reply(job, self._lookup(tokens), Acceptance(self._acceptance), len(job.reply))
        asked = job.task.options.draft_num_predict
        longest = LONGEST_DRAFT_TOKENS if asked < 0 else min(asked, self._most_rows)
        reply.room_tokens = room = min(longest, job.remaining_tokens - 1, self._num_ctx - len(tokens))
        guess = reply.looked_up = _Guess()
        if reply.modelled.tokens:
            reply.modelled = _Guess()
        forced = job.forced_tokens()[:room]
        for token in forced:
            guess.add(token, _FORCED, reply.acceptance)
        if len(forced) < room and (match := reply.lookup.match(forced)):
            for index, token in enumerate(match.tokens(room - len(forced))):
                guess.add(token, match.kind(index), reply.acceptance)
                if guess.chances[-1] < LEAST_CHANCE:
                    break
            if (allowed := job.allowed_prefix(guess.tokens)) < len(guess.tokens):
                del guess.tokens[allowed:], guess.kinds[allowed:], guess.chances[allowed:]
        return reply

    def _lookup(self, tokens: list[int]) -> Lookup:
        return Lookup(tokens, self._history, self._continues_word)

    def _best_size(self, sequences: int, chances: list[float], spent: float) -> tuple[int, float]:
        """How many of these guesses to check, and the tokens for each unit of time that this promises."""
        relative = self.cost.relative
        best_count, best_rate = 0, sequences / (relative(sequences) + spent)
        tokens, spent = float(sequences), spent + self.cost.change(sequences)
        for count, chance in enumerate(chances[: self._most_rows - sequences], start=1):
            tokens += chance
            if (rate := tokens / (relative(sequences + count) + spent) / LEAST_GAIN) > best_rate:
                best_count, best_rate = count, rate
        return best_count, best_rate

    def _ask_model(self, model: DraftModel, sequences: int, replies: list[_Reply]) -> float:
        """Adds a token at a time to the replies that lookup serves worse. Returns the time spent, in `cost`'s unit."""
        model.keep_only({reply.job.task.sequence for reply in replies})
        if not self.cost.unit_s:
            return 0.0
        asking = [reply for reply in replies if reply.room_tokens and _model_is_better(reply)]
        if not asking:
            return 0.0
        spent = 0.0
        if self._another_token_pays(model, sequences, replies, asking, spent):
            self._rest_steps, self._rested_steps = max(SHORTEST_REST_STEPS, self._rest_steps - 1), 0
        elif self._is_on_trial():
            del asking[1:]
        else:
            return 0.0
        while True:
            spent += model.step_s(len(asking)) / self.cost.unit_s
            asking = self._extend(model, asking)
            if not asking or not self._another_token_pays(model, sequences, replies, asking, spent):
                return spent

    def _is_on_trial(self) -> bool:
        self._rested_steps += 1
        if self._rested_steps > self._rest_steps + TRIAL_STEPS:
            self._rest_steps, self._rested_steps = min(2 * self._rest_steps, LONGEST_REST_STEPS), 0
        return self._rested_steps > self._rest_steps

    def _another_token_pays(
        self, model: DraftModel, sequences: int, replies: list[_Reply], asking: list[_Reply], spent: float
    ) -> bool:
        """Looks a few tokens ahead, since the first alone may not make up for changing the size of the step."""
        rate = self._best_size(sequences, _chances(replies), spent)[1]
        chances = _chances([reply for reply in replies if reply.modelled.tokens or reply not in asking])
        for ahead in (1, 2, 3):
            chances += [reply.modelled.chance * reply.acceptance.chance(_MODEL) ** ahead for reply in asking]
            spent += model.step_s(len(asking)) / self.cost.unit_s
            if self._best_size(sequences, sorted(chances, reverse=True), spent)[1] > rate:
                return True
        return False

    def _extend(self, model: DraftModel, asking: list[_Reply]) -> list[_Reply]:
        """Returns those that could take yet another token."""
        try:
            guesses = model.guess({reply.job.task.sequence: reply.modelled.tokens for reply in asking})
        except (MemoryError, RuntimeError, ValueError):
            log.exception("the draft model failed, and is not used again")
            self._model = None
            return []
        going_on = []
        for reply in asking:
            if guessed := guesses.get(reply.job.task.sequence):
                (token, probability), guess = guessed, reply.modelled
                if reply.job.allowed_prefix([*guess.tokens, token]) > len(guess.tokens):
                    guess.add(token, _confidence(probability), reply.acceptance)
                    if len(guess.tokens) < reply.room_tokens and guess.chance >= LEAST_CHANCE:
                        going_on.append(reply)
        return going_on


def _chances(replies: list[_Reply]) -> list[float]:
    """Best first. Those of one guess only fall, so any number of the best are the starts of guesses."""
    return sorted([chance for reply in replies for chance in reply.guess.chances], reverse=True)


def _model_is_better(reply: _Reply) -> bool:
    return not reply.looked_up.chances or reply.looked_up.chances[0] < reply.acceptance.chance(_MODEL)


def _confidence(probability: float) -> Kind:
    grades = len(_MODEL_BY_CONFIDENCE)
    return _MODEL_BY_CONFIDENCE[min(int(probability * grades), grades - 1)]
