"""The drafter against scripted replies, on machines whose step times are a formula."""

import random
from dataclasses import dataclass, field

import pytest

from ollama_native.engine.drafting.cost import StepCost
from ollama_native.engine.drafting.drafter import Drafter
from ollama_native.engine.generation import Task
from ollama_native.engine.sequence import Sequence
from ollama_native.options import Options

NUM_CTX, ROWS = 4096, 32


def memory_bound(tokens):
    return max(27, 4 * tokens)


def compute_bound(tokens):
    return 4 * tokens


def sloping(tokens):
    return 3 + 0.6 * tokens


@dataclass(eq=False)
class Script:
    """A job whose reply is known."""

    task: Task
    future: list[int]
    reply: list[int] = field(default_factory=list)
    forced: frozenset[int] = frozenset()
    banned: frozenset[int] = frozenset()

    @property
    def remaining_tokens(self):
        return len(self.future)

    def forced_tokens(self):
        return self.future[: next((i for i, token in enumerate(self.future) if token not in self.forced), None)]

    def allowed_prefix(self, tokens):
        return next((index for index, token in enumerate(tokens) if token in self.banned), len(tokens))

    def sample(self):
        self.reply.append(self.future.pop(0))
        self.task.sequence.tokens.append(self.reply[-1])
        return self.reply[-1]


def script(prompt, reply, draft_num_predict=-1, **grammar):
    job = Script(Task(Sequence(list(prompt)), Options(draft_num_predict=draft_num_predict), 0), list(reply), **grammar)
    job.sample()
    return job


class Oracle:
    """A draft model that is right so often."""

    def __init__(self, machine, accuracy, step_time):
        self.machine, self.accuracy, self.step_time = machine, accuracy, step_time
        self.calls = 0

    def step_s(self, _):
        return self.step_time * bool(self.calls)

    def keep_only(self, _):
        pass

    def guess(self, drafts):
        self.calls += 1
        self.machine.time += self.step_time
        futures = {job.task.sequence: job.future for job in self.machine.jobs}
        return {
            sequence: (futures[sequence][len(draft)] if self.machine.dice.random() < self.accuracy else 1, 0.5)
            for sequence, draft in drafts.items()
        }


class Machine:
    def __init__(self, step_time, oracle=None):
        self.step_time, self.time = step_time, 0
        self.dice = random.Random(0)
        self.oracle = oracle and Oracle(self, *oracle)
        self.drafter = Drafter(NUM_CTX, ROWS, lambda token: b"ing" if token >= 90_000 else b" word", self.oracle)
        self.jobs, self.drafts = [], []

    def speed_up(self, *jobs):
        """Runs jobs with replies of one length, and compares the time with that of plain decoding."""
        self.jobs, self.time = list(jobs), 0
        plain = len(jobs[0].future) * self.step_time(len(jobs))
        while self.jobs:
            drafts = self.drafter.propose(self.jobs)
            self.drafts += drafts.values()
            tokens = len(self.jobs) + sum(map(len, drafts.values()))
            assert tokens <= ROWS
            self.time += self.step_time(tokens)
            noise = self.dice.uniform(0.9, 1.1) * (5 if self.dice.random() < 0.02 else 1)
            self.drafter.cost.record(len(self.jobs), tokens, self.step_time(tokens) * noise)
            for job in self.jobs:
                assert len(drafts.get(job, [])) < job.remaining_tokens
                for guess in [*drafts.get(job, []), None]:
                    if job.sample() != guess:
                        break
                if not job.future:
                    self.drafter.remove(job)
            self.jobs = [job for job in self.jobs if job.future]
        return plain / self.time


def prose(seed, length=300):
    """Common words recur, as in real text, but nothing predicts the next."""
    dice = random.Random(seed)
    return [int(50_000 ** dice.random()) + 1 for _ in range(length)]


def with_typos(tokens, every):
    return [part for i, token in enumerate(tokens) for part in ([80_000 + i, 90_000] if i % every == 9 else [token])]


def test_a_copied_passage_is_checked_many_tokens_at_a_time():
    assert Machine(memory_bound).speed_up(script(prose(0), prose(0))) > 5.5


def test_copying_resumes_at_once_after_a_corrected_word():
    assert Machine(memory_bound).speed_up(script(with_typos(prose(0), 14), prose(0))) > 5


def test_an_earlier_reply_serves_a_later_request():
    machine = Machine(memory_bound)
    assert machine.speed_up(script([1], prose(0))) < 1.1
    assert machine.speed_up(script([2], prose(0))) > 5


@pytest.mark.parametrize("step_time", [memory_bound, compute_bound, sloping])
@pytest.mark.parametrize("clients", [1, 8])
def test_text_that_cannot_be_guessed_is_not_slower(step_time, clients):
    machine = Machine(step_time)
    speed_ups = [machine.speed_up(*(script([1], prose(8 * turn + c)) for c in range(clients))) for turn in range(3)]
    assert speed_ups[0] > 0.97
    assert speed_ups[2] > 0.99


def test_drafting_stops_where_even_right_guesses_save_nothing():
    machine = Machine(compute_bound)
    assert machine.speed_up(script(prose(0), prose(0))) > 0.97
    machine.drafts.clear()
    machine.speed_up(script(with_typos(prose(1), 14), prose(1)))
    assert sum(map(len, machine.drafts)) < 100


def test_the_rows_of_a_step_go_to_the_reply_that_can_use_them():
    machine = Machine(lambda tokens: 1)
    copying = [script(prose(seed), prose(seed)) for seed in range(4)]
    machine.speed_up(*copying)
    assert max(map(len, machine.drafts)) == 15
    assert machine.time < 60


def test_equal_guesses_of_many_replies_do_not_crowd_out_a_better_one():
    weak = [script([1, 2], [1, 9, 9]) for _ in range(ROWS - 12)]
    strong = script([*range(10, 40), *range(10, 30)], range(30, 33))
    drafter = Machine(lambda tokens: 1).drafter
    drafter.cost.relative = lambda tokens: 1
    drafter.cost.change = lambda sequences: 0
    drafts = drafter.propose([*weak, strong])
    assert (drafts[strong], len(drafts)) == ([31], 11)


@pytest.mark.parametrize(("option", "longest"), [(0, 0), (3, 3), (10**9, ROWS - 1)])
def test_draft_num_predict_limits_a_draft(option, longest):
    machine = Machine(lambda tokens: 1)
    machine.speed_up(script(prose(0, 2000), prose(0, 2000), option))
    assert max(map(len, machine.drafts), default=0) == longest


def test_a_reply_that_is_not_drafted_is_not_remembered():
    machine = Machine(memory_bound)
    machine.speed_up(script([1], prose(0), draft_num_predict=0))
    assert machine.speed_up(script([2], prose(0))) < 1.1


def test_a_draft_stays_within_the_window():
    passage = prose(0, NUM_CTX // 2 + 10)
    job = script(passage + passage[: NUM_CTX - len(passage) - 3], passage[NUM_CTX - len(passage) - 3 :])
    assert Machine(memory_bound).drafter.propose([job]) == {job: job.future[:2]}


def test_forced_tokens_are_drafted_though_they_were_never_seen():
    job = script([1], [2, 3, 4, 5, 6, 7], forced=frozenset([3, 4, 5]))
    assert Machine(memory_bound).drafter.propose([job]) == {job: [3, 4, 5]}


def test_lookup_goes_on_after_forced_tokens_as_far_as_the_grammar_allows():
    job = script(range(10, 30), [*range(10, 18), 99, 98], forced=frozenset(range(11, 16)), banned=frozenset([18]))
    assert Machine(lambda tokens: 1).drafter.propose([job]) == {job: list(range(11, 18))}


def test_a_good_draft_model_speeds_up_new_text():
    assert Machine(memory_bound, oracle=(0.7, 3)).speed_up(script([1], prose(0))) > 1.6


@pytest.mark.parametrize("oracle", [(0.05, 3), (0.9, 30)], ids=["wrong", "slow"])
def test_a_draft_model_that_does_not_pay_is_hardly_used(oracle):
    machine = Machine(memory_bound, oracle)
    machine.speed_up(script([1], prose(0, 1000)))
    assert machine.speed_up(script([1], prose(1, 1000))) > 0.97


def test_a_draft_model_is_tried_again():
    machine = Machine(memory_bound, oracle=(0, 3))
    machine.speed_up(script([1], prose(0, 100)))
    machine.oracle.accuracy = 0.9
    assert machine.speed_up(script([1], prose(1, 1000))) > 2


@pytest.mark.parametrize("error", [RuntimeError, MemoryError])
def test_a_draft_model_that_fails_is_left_out(caplog, error):
    def fail(_):
        raise error("a device was lost")

    machine = Machine(memory_bound, oracle=(1, 3))
    machine.oracle.guess = fail
    assert machine.speed_up(script(prose(0), prose(0))) > 5
    assert caplog.text.count("Error: a device was lost") == 1


@pytest.mark.parametrize("step_time", [memory_bound, compute_bound, sloping])
def test_step_cost_is_learnt_through_drift_and_hiccups(step_time):
    cost, dice = StepCost(), random.Random(0)
    for step in range(2000):
        tokens = dice.choice([1, 1, 1, 2, 4, 6, 8, 12, 16])
        hiccup = 10 if dice.random() < 0.03 else 1
        cost.record(1, tokens, step_time(tokens) * (1 + step / 500) * dice.uniform(0.9, 1.1) * hiccup)
    for tokens in (2, 6, 16):
        assert cost.relative(tokens) == pytest.approx(step_time(tokens) / step_time(1), rel=0.15)
