import json
import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from benchmarks.gpu import model as random_model
from ollama_native import Error, Model, Reply
from ollama_native.cli.bench.schedule import Schedule
from ollama_native.cli.bench.trials import Trial, Trials
from tests.cli.processes import COMMAND, CTRL_C, Terminal, failure_of, output_of

ONE_THREAD = ("--option", "num_thread=1")


class Machine:
    """Trials in made-up time. The first pages the weights in, and a new shape costs extra once."""

    def __init__(self, read_rate, step_rate):
        self.read_rate, self.step_rate = read_rate, step_rate
        self.shapes, self.spent_s = set(), 0.0

    def trial(self, shape, tokens, seconds):
        if not self.shapes:
            self.shapes.add(shape)
            return Trial(tokens, 1000)
        seconds *= 1 if shape in self.shapes else 1.3
        self.shapes.add(shape)
        self.spent_s += seconds
        return Trial(tokens, seconds)

    def prefill(self, tokens):
        return self.trial(tokens, tokens, tokens * (1 + tokens / 8000) / self.read_rate)

    def decode(self, clients, tokens):
        return self.trial(-clients, clients * tokens, tokens * (1 / self.step_rate + (clients - 1) / self.read_rate))

    def encode(self, texts, tokens):
        return self.trial((texts, tokens), texts * tokens, texts * tokens / self.read_rate)


def measured(machine, window=4096, seconds=60):
    return [row for row in Schedule(machine, window, seconds, lambda row: None).for_text() if row.trials]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    random_model.write(random_model.SHAPES["tiny"], path := tmp_path_factory.mktemp("bench") / "tiny.gguf")
    return path


@pytest.fixture(autouse=True)
def _prompt_cache(monkeypatch):
    """The command turns it off for its process, which here is that of the tests."""
    monkeypatch.setenv("OLLAMA_NATIVE_PROMPT_CACHE", "0")


@pytest.mark.parametrize(("read_rate", "step_rate"), [(3, 0.7), (15, 3), (80, 12), (2000, 90), (40000, 600)])
def test_any_machine_measures_both_kinds_of_work_in_about_a_minute(read_rate, step_rate):
    rows = measured(machine := Machine(read_rate, step_rate))
    assert {row.work for row in rows} == {"prefill", "decode"}
    assert machine.spent_s < 70


@pytest.mark.parametrize("rate", [3, 100, 50000])
def test_any_machine_embeds_in_about_a_minute(rate):
    rows = list(Schedule(machine := Machine(rate, 1), 256, 60, lambda row: None).for_encoder("embed"))
    assert rows[0].trials
    assert max(row.tokens for row in rows) < 256
    assert machine.spent_s < 70


def test_a_fast_machine_measures_every_row_and_none_counts_its_warm_up():
    rows = measured(Machine(40000, 600), window=32768)
    assert [(row.requests, row.tokens) for row in rows] == [
        *((clients, 128) for clients in (1, 2, 4, 8, 16)),
        *((1, tokens) for tokens in (128, 512, 2048, 8192)),
    ]
    assert rows[0].rate == pytest.approx(600)
    assert all(len(set(row.rates)) == 1 for row in rows)


@pytest.mark.parametrize("window", [64, 128, 600])
def test_all_clients_fit_in_the_window_at_once(window):
    rows = measured(Machine(40000, 600), window)
    assert {row.work for row in rows} == {"prefill", "decode"}
    assert all(row.requests * (row.tokens + 2) <= window for row in rows)


def test_prompts_have_their_length_miss_the_cache_and_draft_nothing(tiny):
    asked = []
    with Model(tiny, num_thread=1, num_ctx=512, stop=["a"]) as model, ThreadPoolExecutor(4) as clients:

        def generate(prompt, **options):
            asked.append((options["draft_num_predict"], reply := model.generate(prompt, **options)))
            return reply

        trials = Trials(SimpleNamespace(generate=generate, tokenize=model.tokenize), clients)
        for _ in range(3):
            counted, (_, reply) = trials.prefill(100).tokens, asked[-1]
            assert 90 <= counted == reply.prompt_tokens - reply.cached_tokens <= 100
        assert reply.cached_tokens
        assert trials.decode(4, 10).tokens == 40
    assert [reply.generated_tokens for _, reply in asked] == [1] * 3 + [10] * 4
    assert {drafts for drafts, _ in asked} == {0}


def test_a_reply_that_ends_early_is_followed_by_another_and_only_real_tokens_count():
    def ending_after(tokens):
        return SimpleNamespace(generate=lambda _, num_predict, **__: Reply(generated_tokens=min(tokens, num_predict)))

    with ThreadPoolExecutor(1) as clients:
        assert Trials(ending_after(3), clients).decode(2, 10).tokens == 20
        assert Trials(ending_after(1), clients).decode(2, 100).tokens == 16
        with pytest.raises(Error, match="ends each reply at once"):
            Trials(ending_after(0), clients).decode(1, 10)


def test_the_table_says_where_the_model_ran_and_progress_goes_apart(command, tiny):
    result = command("bench", tiny, "--seconds", 1, *ONE_THREAD, "--option", "num_gpu=0")
    text = output_of(result)
    assert re.search(r"^Runs on +CPU", text, re.M)
    assert re.search(r"^Options +num_ctx=\d+ num_thread=1 num_gpu=0$", text, re.M)
    assert re.search(r"^prefill, \d+ tokens +[\d,.]+ .* to the first token$", text, re.M)
    assert re.search(r"^decode, 1 client x \d+ tokens +[\d,.]+ .* a token$", text, re.M)
    assert "measuring prefill" in result.stderr


def test_json_has_every_run_and_saved_prompts_are_left_alone(command, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_NATIVE_PROMPT_CACHE", "100MB")
    monkeypatch.setenv("OLLAMA_NATIVE_PROMPT_CACHE_DIR", str(tmp_path / "saved"))
    found = json.loads(output_of(command("bench", tiny, "--seconds", 1, "--json", *ONE_THREAD)))
    assert found["threads"] == 1
    assert {row["work"] for row in found["results"]} == {"prefill", "decode"}
    for row in found["results"]:
        rates = [run["tokens"] / run["seconds"] for run in row["runs"]]
        assert min(rates) <= row["tokens_per_second"] <= max(rates)
        assert all(run["tokens"] <= row["requests"] * row["tokens"] for run in row["runs"])
    assert not (tmp_path / "saved").exists()


def test_a_server_that_hangs_up_does_not_stop_it(command, tiny, scripted):
    scripted.finish_request = lambda *_: None
    assert "prefill" in output_of(command("bench", tiny, "--seconds", 1, *ONE_THREAD))


def test_an_embedding_model_is_measured_in_texts(command, embedding_gguf):
    text = output_of(command("bench", embedding_gguf, "--seconds", 1, *ONE_THREAD))
    assert re.search(r"^embed, 1 text x 16 tokens +[\d,.]+ .* a text$", text, re.M)
    assert "decode" not in text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--option", "temperature=0"], "give NAME=VALUE for one of num_ctx"),
        (["--option", "num_gpu"], "give NAME=VALUE"),
        (["--option", "num_gpu=all"], "invalid int value [all] for num_gpu"),
        (["--option", "num_ctx=8"], "it must be 64 or more"),
        (["--seconds", "0"], "--seconds"),
    ],
)
def test_bad_flags_are_explained(command, tiny, words, message):
    assert message in failure_of(command("bench", tiny, *words))


def test_ctrl_c_ends_it_while_clients_are_running(tiny):
    with Terminal(*COMMAND, "bench", str(tiny), "--seconds", "1000", *ONE_THREAD) as terminal:
        terminal.read_until("measuring decode, 2 clients")
        terminal.type(CTRL_C)
        status, rest = terminal.finish()
    assert status == 130
    assert "Traceback" not in rest
