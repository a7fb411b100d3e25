"""What a loaded model does around its image encoder."""

import threading
from dataclasses import replace
from queue import SimpleQueue

import pytest

from ollama_native import vision
from ollama_native.engine import generator
from ollama_native.engine.encoder import Encoder
from ollama_native.errors import Error, InvalidRequestError
from ollama_native.native import core
from ollama_native.options import LoadOptions
from ollama_native.planning.dry_run import Planner
from ollama_native.planning.source import Source
from tests.families import tiny
from tests.families.compare import Comparison, image_cells
from tests.families.oracle import picture


@pytest.fixture
def turns(monkeypatch):
    """Gets, for each turn of the encoder, whether it ended a tile. A turn is one layer."""
    ends, encode = [], Encoder._encode

    def recorded(*arguments):
        ends.append((rows := encode(*arguments)) is not None)
        return rows

    monkeypatch.setattr(generator, "turn_s", lambda **_: 0)
    monkeypatch.setattr(vision, "_WAIT_S", 60)
    monkeypatch.setattr(Encoder, "_encode", recorded)
    return ends


def test_a_reply_flows_while_one_image_is_encoded(turns):
    with tiny.loaded("gemma3") as model:
        seeing, text = model.check(
            model.request("[img-0]a", [model.oracle.picture(0)]), model.request("7", num_predict=12)
        )
    rows = next(run for run in seeing.runs if run.cells == image_cells(seeing.prompt)[0])
    assert sum(step < rows.step for step in text.steps) == len(turns) > 2


def test_a_cancel_ends_an_encoding_and_leaves_nothing_of_it(turns, monkeypatch):
    begun, cancelled, encode = threading.Event(), threading.Event(), Encoder._encode

    def held(*arguments):
        rows = encode(*arguments)
        begun.set()
        assert cancelled.wait(60)
        return rows

    monkeypatch.setattr(Encoder, "_encode", held)
    with tiny.loaded("gemma3") as model:
        request, events = model.request("[img-0]a", [model.oracle.picture(0)]), SimpleQueue()
        cancel = model.model.submit(request, events.put)
        assert begun.wait(60)
        cancel()
        cancelled.set()
        model.check(model.request("[img-0]a", [model.oracle.picture(1)]), request)
    assert events.empty()
    assert turns.count(True) == 2


@pytest.mark.parametrize(("tiles", "encoded"), [(0, 4), (2, 3), (3, 3)])
def test_encoded_images_stay_within_the_budget(tiles, encoded, turns, monkeypatch):
    config = tiny.oracle("gemma3").model.config
    tile_bytes = 4 * config.mm_tokens_per_image * config.text_config.hidden_size
    monkeypatch.setenv("OLLAMA_NATIVE_IMAGE_CACHE", str(tiles * tile_bytes))
    with tiny.loaded("gemma3") as model:
        for number, seed in enumerate([0, 1, 0, 2]):
            model.check(model.request(f"{number}[img-0]a", [model.oracle.picture(seed)]))
        assert turns.count(True) == encoded
        model.check(model.request("9[img-0]a", [model.oracle.picture(1)]))
    assert turns.count(True) == encoded + (tiles < 3)


def test_an_image_is_no_part_of_the_history_that_penalties_see(monkeypatch):
    accepted, accept = [], core.Sampler.accept
    monkeypatch.setattr(core.Sampler, "accept", lambda self, tokens: accepted.append(tokens) or accept(self, tokens))
    with tiny.loaded("qwen3_vl") as model:
        model.ask(model.request("1 2[img-0]3 4", [model.oracle.picture(0)]), model.request("1 23 4"))
    assert accepted[0] == accepted[1]


def test_a_fault_of_the_encoder_costs_only_its_request(monkeypatch):
    with tiny.loaded("gemma3") as model:
        request, events = model.request("[img-0]a", [model.oracle.picture(0)]), SimpleQueue()
        with monkeypatch.context() as patch:
            patch.setattr(core.Encoding, "advance", lambda *_: (_ for _ in ()).throw(MemoryError("std::bad_alloc")))
            model.model.submit(model.request("7", num_predict=100), events.put)
            model.model.submit(request, (failures := SimpleQueue()).put)
            assert "bad_alloc" in str(failures.get(timeout=60).error)
        while not hasattr(event := events.get(timeout=60), "reason"):
            assert not hasattr(event, "error")
        assert event.generated_tokens > 0
        model.check(request)


def test_the_last_image_is_never_dropped_to_make_room():
    with tiny.loaded("gemma3", num_ctx=32) as model, pytest.raises(InvalidRequestError, match="last image takes 18"):
        model.ask(model.request(f"[img-0]{model.words(0, 40)}", [model.oracle.picture(0)]))


@pytest.mark.parametrize("num_ctx", [16, 64])
def test_an_image_that_can_be_resized_takes_at_most_half_of_the_window(num_ctx):
    with tiny.loaded("qwen3_vl", num_ctx=num_ctx) as model:
        (reply,) = model.ask(model.request("[img-0]a", [picture(0, 900, 900)], num_predict=1))
    assert num_ctx // 8 < len(image_cells(reply.prompt)[0]) <= num_ctx // 2


@pytest.mark.parametrize("fault", ["of another model", "cut short"])
def test_a_model_whose_projector_cannot_be_used_reads_text_and_says_why(fault, tmp_path, caplog):
    spec, path = tiny.converted("gemma3"), tiny.converted("qwen3_vl").projectors[0]
    if fault == "cut short":
        (path := tmp_path / "mmproj.gguf").write_bytes(spec.projectors[0].read_bytes()[:-1000])
    with Comparison(replace(spec, projectors=(path,)), tiny.oracle("gemma3")) as model:
        model.check(model.request("7"))
        with pytest.raises(Error, match="reads text only, because"):
            model.ask(model.request("[img-0]a", [model.oracle.picture(0)]))
    assert caplog.records


def test_the_estimate_counts_the_projector_and_its_cache(monkeypatch):
    monkeypatch.setenv("OLLAMA_NATIVE_IMAGE_CACHE", "5MB")
    spec, options = tiny.converted("smolvlm"), LoadOptions(num_ctx=256)
    specs = spec, replace(spec, projectors=())
    seeing, blind = (Planner(Source(each, options), options).plan().estimate for each in specs)
    assert seeing.needs["CPU"].weights - blind.needs["CPU"].weights == spec.projectors[0].stat().st_size
    assert seeing.needs["CPU"].cache - blind.needs["CPU"].cache == 5_000_000
