import sys

import pytest

from benchmarks.race import report
from benchmarks.race.__main__ import parse
from benchmarks.race.results import Failure, Results, Row, Sample

SPEED = Row("Decoding", "Tiny", "tokens/s")
MEMORY = Row("Peak memory", "Tiny", "MB", higher_is_better=False)


def lines(values, failures=(), other_cores=0.02):
    samples = [
        Sample(row, contestant, number, value, other_cores=other_cores)
        for (row, contestant), rounds in values.items()
        for number, value in enumerate(rounds, 1)
    ]
    versions = {"ours": "0.1", "plain": "b1", "drafting": "b1"}
    results = Results("Some CPU", 4, 2, "", "2030-01-02", 3, versions, ["plain", "drafting"], samples, list(failures))
    return report.markdown(results).splitlines()


def test_a_cell_holds_the_median_the_range_and_the_ratio():
    table = lines({(SPEED, "ours"): [1900, 2300, 2000], (SPEED, "plain"): [50, 50, 50]})
    assert "| Decoding | Tiny | tokens/s | 2,000 (20%) **40.00x** | 50.0 (0%) **1.00x** |  |" in table
    assert table[0] == "Some CPU, 4 cores, 2 threads, 2030-01-02."
    assert "- ours: 0.1" in table


def test_ratios_are_to_the_baseline_at_its_best_and_memory_comes_last():
    values = {"ours": [20], "plain": [10], "drafting": [40]}
    table = lines({(row, name): rounds for row in (MEMORY, SPEED) for name, rounds in values.items()})
    speed, memory = (line for line in table if "Tiny" in line)
    assert "tokens/s | 20.0 **0.50x**" in speed
    assert "MB | 20.0 **2.00x**" in memory


def test_without_a_baseline_there_is_no_ratio_and_failures_are_listed():
    table = lines({(SPEED, "ours"): [20]}, [Failure("Tiny", "plain", 1, "crashed")])
    assert "| Decoding | Tiny | tokens/s | 20.0 |  |  |" in table
    assert table[-1] == "- plain, Tiny, round 1: crashed"


def test_a_busy_machine_is_owned_up_to():
    values = {(SPEED, "ours"): [20, 21]}
    assert "not quiet" not in "".join(lines(values))
    assert lines(values, other_cores=0.5)[-1].endswith("other work took CPU during 2 sample(s).")


def test_a_file_of_ones_own_replaces_the_default_models():
    assert parse([]).models == ["135m", "1.7b", "minilm"]
    assert parse(["--gguf", __file__]).models == []


def test_a_gpu_race_leaves_out_the_cpu_builds(capsys):
    on_gpu = ["--gpu", "--llama-server", sys.executable]
    assert parse(on_gpu).contestants == ["ours", "llama-server", "llama-server-ngram"]
    with pytest.raises(SystemExit):
        parse([*on_gpu, "--contestants", "ollama"])
    assert "ollama cannot race on a GPU" in capsys.readouterr().err
