from contextlib import nullcontext
from pathlib import Path
from random import Random

import pytest

from benchmarks.race import heats, memory, prompts, servers
from benchmarks.race.clients import Counts, Reply
from benchmarks.race.contestants import LlamaServer, Ollama, Ours, Rules
from benchmarks.race.costs import Costs
from benchmarks.race.errors import RaceError
from benchmarks.race.machine import cores
from benchmarks.race.results import Failure
from benchmarks.race.workloads import Job
from ollama_native.formats.ggml_types import BY_NAME
from ollama_native.formats.gguf_file import TensorInfo
from tests.benchmarks.fakes import WORK, Language, plan

RULES = Rules(cores(), llama_server=Path("llama-server"))
TABLE = ("prefill", "decode", "decode-8", "shared-prefix", "correct")


class Storyteller:
    """Ends early on the prompt "stop", and otherwise does what is asked."""

    def __init__(self):
        self.prompts = []

    def complete(self, ask):
        self.prompts.append(ask.prompt)
        counts = Counts(Language().count(ask.prompt), 3 if ask.prompt == "stop" else ask.limit)
        return Reply(counts, 0, 2, " ".join(prompts.prose(Random(0), 40)), (1, 2))


def starts(contestant, *, asides):
    found = plan(*TABLE).starts(contestant, asides=asides)
    return {
        (setup.slots, setup.cells, setup.draft_tokens): [workload.key for workload, _ in entries]
        for setup, entries in found.items()
    }


def test_a_plan_is_repeatable_and_gives_each_round_new_prompts():
    heat = plan("prefill", "shared-prefix", "correct", "json", rounds=2)
    assert heat == plan("prefill", "shared-prefix", "correct", "json", rounds=2)
    runs = [job.texts for work in heat.jobs for number in (1, 2) for job in heat.attempts(work, number)]
    assert len(set(runs)) == len(runs) == 4 * 2 * 4


def test_the_cache_grows_for_the_longest_prompt():
    assert (plan("prefill").cells, plan("prefill", "prefill-6000").cells) == (4096, 8192)


def test_one_start_of_ours_serves_everything_on_its_defaults():
    assert starts(Ours(RULES), asides=False) == {(1, 4096, 0): list(TABLE)}
    [setup] = plan(*TABLE).starts(Ours(RULES), asides=False)
    assert Ours(RULES).launch(setup, 1).client._load_options.keys() <= {"num_ctx", "num_gpu"}


def test_the_baseline_tries_each_setting_that_may_be_its_best():
    every_round = {
        (1, 4096, 0): ["prefill", "decode", "shared-prefix", "correct"],
        (8, 4096, 0): ["decode-8"],
        (1, 4096, 7): ["correct"],
        (1, 4096, 15): ["correct"],
    }
    assert starts(LlamaServer(RULES), asides=False) == every_round
    assert starts(LlamaServer(RULES), asides=True) == {**every_round, (8, 8 * 1280, 0): ["shared-prefix"]}


def test_a_side_peer_runs_only_in_its_rounds():
    assert not starts(Ollama(RULES), asides=False)
    assert sum(map(len, starts(Ollama(RULES), asides=True).values())) == len(TABLE)


def test_the_order_is_reversed_every_round():
    assert [heats.order("abc", number) for number in (1, 2, 3)] == ["abc", "cba", "abc"]


def test_a_reply_that_ends_early_is_run_again_with_a_spare_prompt():
    early, spare = Job(("stop",), (3,)), Job(("go",), (2,))
    rate, _, discarded = heats.measure(WORK["decode"], Storyteller(), [early, spare])
    assert (rate, discarded) == (127, ["generated 3 tokens, not 128"])
    with pytest.raises(RaceError, match="no fit reply in 2 attempts"):
        heats.measure(WORK["decode"], Storyteller(), [early, early])


def test_only_the_opening_is_sent_beforehand_and_to_every_slot():
    server, jobs = Storyteller(), plan("decode-8").attempts(WORK["decode-8"], 1)
    heats.measure(WORK["decode-8"], server, jobs)
    assert server.prompts[:8] == ["<system>You are a helpful assistant.<user>Write a long story about "] * 8
    assert sorted(server.prompts[8:]) == sorted(jobs[0].texts)


@pytest.fixture
def turn(monkeypatch):
    """llama-server's turn, with each start's peak memory in MB equal to its slots."""

    class Fake(LlamaServer):
        def launch(self, setup, port):
            return type("Launch", (), {"client": Storyteller(), "slots": setup.slots + setup.cells // 10000})

    monkeypatch.setattr(servers, "running", lambda launch, log: nullcontext(launch.slots))
    monkeypatch.setattr(memory, "AVAILABLE", True)
    monkeypatch.setattr(memory, "peak_bytes", lambda pid: pid * 1e6)
    return lambda *keys: list(heats.Turn(plan(*keys, gguf=Path(__file__)), Fake(RULES), 1, asides=True).run())


def test_a_turn_has_one_cold_start_and_the_highest_peak_of_comparable_starts(turn):
    cold, *speeds, peak = turn("decode", "decode-8", "shared-prefix")
    assert (cold.row.work, peak.row.work, peak.value) == ("Cold start to the first answer", "Peak memory", 8)
    assert [sample.variant for sample in speeds] == ["", "one slot", "", "a slot for each client"]


def test_a_failure_costs_its_own_row_and_the_peak_but_nothing_else(turn):
    outcomes = turn("json", "decode")
    assert [outcome.row.unit for outcome in outcomes if not isinstance(outcome, Failure)] == ["s", "tokens/s"]


def test_costs_count_the_head_only_for_replies():
    names = ["token_embd", "output", "blk.0.attn_q", "blk.0.ffn_up", "blk.1.attn_q", "blk.1.ffn_up"]
    tensors = [TensorInfo(f"{name}.weight", (32, 10), BY_NAME["Q8_0"]) for name in names]
    costs = Costs.of([*tensors, TensorInfo("blk.0.attn_norm.weight", (32,), BY_NAME["F32"])])
    assert costs.per_token(WORK["decode"]) == (5 * 340, 2 * 5 * 320)
    assert costs.per_token(WORK["decode-8"]) == (5 * 340 / 8, 2 * 5 * 320)
    assert costs.per_token(WORK["prefill"]) == (5 * 340 / 1000, 2 * 3 * 320)
    assert costs.per_token(WORK["json"]) == (0, 0)
    assert Costs.of([*tensors, TensorInfo("blk.0.ffn_up_exps.weight", (32, 10, 4), BY_NAME["Q8_0"])]) == Costs()
