import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from benchmarks.race import plot, report
from benchmarks.race.__main__ import pairs, parse
from benchmarks.race.clients import Counts
from benchmarks.race.results import BASELINE, OURS, Ceilings, Failure, Results, Row, Sample

SPEED = Row("Decoding", "Tiny", "tokens/s", weight_bytes=1e9, operations=4e9)
MEMORY = Row("Peak memory", "Tiny", "MB", higher_is_better=False)


def results(values, other_cores=0.02, **fields):
    samples = [
        Sample(row, contestant, number, value, "".join(variant), other_cores=other_cores)
        for (row, contestant, *variant), rounds in values.items()
        for number, value in enumerate(rounds, 1)
    ]
    versions = {OURS: "0.1", BASELINE: "b1"}
    return Results("Some CPU", 4, 2, "", "2030-01-02", versions, ["Decoding"], samples=samples, **fields)


def lines(*arguments, **fields):
    return report.markdown(results(*arguments, **fields)).splitlines()


def test_a_cell_holds_the_median_the_range_and_the_ratio():
    table = lines({(SPEED, OURS): [1900, 2300, 2000], (SPEED, BASELINE): [50, 50]})
    assert "| Decoding | Tiny | tokens/s | 2,000 (20%) **40.00x** | 50.0 (0%) **1.00x** |" in table
    assert table[0] == "Some CPU, 4 cores, 2 threads, 2030-01-02."
    assert table[-2:] == ["- ollama-native: 0.1; 3 round(s)", "- llama-server: b1; 2 round(s)"]


def test_ratios_are_to_the_baseline_at_its_best_and_memory_comes_last():
    values = {(OURS,): [20], (BASELINE,): [10], (BASELINE, "drafts"): [40]}
    table = lines({(row, *who): rounds for row in (MEMORY, SPEED) for who, rounds in values.items()})
    assert [line for line in table if "| Tiny" in line] == [
        "| Decoding | Tiny | tokens/s | 20.0 **0.50x** | 40.0 **1.00x**, drafts |",
        "| Peak memory | Tiny | MB | 20.0 **2.00x** | 10.0 **1.00x** |",
    ]
    assert "- Decoding, Tiny: llama-server with usual settings, 10.0 tokens/s" in table


def test_without_a_baseline_there_is_no_ratio_and_failures_are_listed():
    table = lines({(SPEED, OURS): [0.25]}, failures=[Failure("Tiny", BASELINE, 1, "crashed")])
    assert "| Decoding | Tiny | tokens/s | 0.25 |  |" in table
    assert table[-1] == "- llama-server, Tiny, round 1: crashed"


def test_a_busy_machine_is_owned_up_to():
    values = {(SPEED, OURS): [20, 21]}
    assert "not quiet" not in "".join(lines(values))
    assert lines(values, other_cores=0.5)[-1].endswith("other work took CPU during 2 sample(s).")


def test_our_shares_are_of_the_highest_ceilings():
    ceilings = [Ceilings(40e9, 400e9, "dot"), Ceilings(30e9, 800e9, "dot")]
    assert lines({(SPEED, OURS): [20], (MEMORY, OURS): [9]}, ceilings=ceilings)[-1] == (
        "| Decoding | Tiny | 20.0 (50%) | 80.0 (10%) |"
    )


def test_raw_samples_come_back_as_they_were_saved(tmp_path):
    saved = results({(SPEED, OURS): [20]}, ceilings=[Ceilings(1, 2, "dot")], failures=[Failure("Tiny", OURS, 1, "no")])
    saved.samples.append(replace(saved.samples[0], counts=(Counts(1, 2, 3),), texts=("a",), discarded=("short",)))
    saved.save(tmp_path / "race.json")
    assert Results.load(tmp_path / "race.json") == saved


def test_the_plot_shows_speeds_against_the_best_baseline(tmp_path):
    values = {(OURS,): [60, 80, 120], (BASELINE,): [10], (BASELINE, "drafts"): [40]}
    race = results({(row, *who): rounds for row in (MEMORY, SPEED) for who, rounds in values.items()})
    assert plot.ratios(race) == {"Decoding\nTiny": {OURS: (1.5, 2, 3)}}
    plot.draw(race, tmp_path / "plot.svg")
    assert ElementTree.parse(tmp_path / "plot.svg").getroot().tag.endswith("svg")
    assert "2.00×" in (tmp_path / "plot.svg").read_text(encoding="utf-8")


def test_each_workload_runs_only_on_its_own_models_unless_asked():
    def keys(*words):
        return {model: [workload.key for workload in workloads] for model, workloads in pairs(parse(words)).items()}

    assert keys()["1.7b-q8"] == ["prefill", "decode"]
    assert keys("--workloads", "json", "embed") == {"1.7b-q4": ["json"], "minilm": ["embed"]}
    assert keys("--workloads", "json", "embed", "--models", "135m", "--every-pair") == {"135m": ["json"]}
    assert keys("--gguf", __file__) == {}


@pytest.mark.parametrize("words", [["--gpu", "--llama-server", sys.executable], ["--avx2"]])
def test_a_race_of_other_builds_leaves_out_those_who_have_none(words, capsys):
    assert parse(words).contestants == ["ours", "llama-server"]
    with pytest.raises(SystemExit):
        parse([*words, "--contestants", "ollama"])
    assert "ollama cannot race" in capsys.readouterr().err
