"""The planner on made-up lists of devices."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ollama_native.estimate import Need
from ollama_native.planning.gpus import Gpu, passed_over, usable
from ollama_native.planning.placement import RESERVE_BYTES, Demand, Placement, choose

GB = 10**9
DENSE = Demand(layers=(GB,) * 11, experts=(0,) * 11, working=GB)
"""12 GB on one GPU."""
SPARSE = Demand(layers=(GB // 10,) * 10 + (GB,), experts=(GB,) * 10 + (0,), working=GB)
"""3 GB, and 10 GB of experts."""


def gpu(name, room_gb, total_gb=None, **fields):
    return Gpu(name, int(room_gb * GB) + RESERVE_BYTES, int((total_gb or room_gb) * GB) + RESERVE_BYTES, **fields)


def layers(demand, *gpus, **wishes):
    return dict(choose(demand, gpus, **wishes).placement.gpus)


def test_without_a_gpu_all_is_on_the_cpu():
    assert choose(DENSE, []).placement == choose(DENSE, [], layers=5).placement == Placement()


@pytest.mark.parametrize(("room_gb", "count"), [(80, 11), (12, 11), (11.9, 10), (5, 4), (3, 2), (2.9, 0), (0, 0)])
def test_one_gpu_takes_the_layers_that_fit(room_gb, count):
    choice = choose(DENSE, [gpu("a", room_gb)])
    assert choice.placement == (Placement((("a", count),), cpu_layers=11 - count) if count else Placement())
    assert choice.is_cramped == (count < 11)


def test_memory_that_another_program_has_taken_is_not_counted_on():
    assert layers(DENSE, gpu("a", 6, total_gb=80)) == {"a": 5}
    assert layers(DENSE, gpu("a", 6, total_gb=80), gpu("b", 16)) == {"b": 11}


def test_a_model_that_fits_on_one_gpu_goes_to_the_emptiest_unless_it_is_to_be_spread():
    gpus = gpu("a", 13), gpu("b", 25), gpu("c", 13)
    assert layers(DENSE, *gpus) == {"b": 11}
    spread = layers(DENSE, *gpus, spread=True)
    assert (spread["b"], sorted([spread["a"], spread["c"]])) in [(6, [2, 3]), (5, [3, 3])]


def test_unequal_gpus_share_by_their_room_and_no_more_are_used_than_must():
    assert layers(DENSE, gpu("small", 5), gpu("tiny", 3), gpu("large", 10)) == {"small": 3, "large": 8}
    assert layers(DENSE, gpu("small", 4), gpu("too small", 1.5), gpu("large", 6)) == {"small": 3, "large": 5}


def test_back_ends_are_not_mixed_nor_is_an_integrated_gpu_with_a_dedicated_one():
    assert layers(DENSE, gpu("a", 7, backend="CUDA"), gpu("b", 8, backend="Vulkan")) == {"b": 7}
    assert layers(DENSE, gpu("a", 7), gpu("b", 6, is_integrated=True)) == {"a": 6}
    assert layers(DENSE, gpu("a", 12), gpu("b", 64, is_integrated=True)) == {"a": 11}


@pytest.mark.parametrize(
    ("room_gb", "count", "cpu_experts"), [(13, 11, 0), (12.5, 11, 1), (7, 11, 6), (3, 11, 10), (2.5, 6, 10)]
)
def test_experts_leave_before_any_layer_does(room_gb, count, cpu_experts):
    assert choose(SPARSE, [gpu("a", room_gb)]).placement == Placement((("a", count),), 11 - count, cpu_experts)


@pytest.mark.parametrize(
    ("room_gb", "projector", "draft"), [(15, "a", "a"), (14, "a", None), (13, None, "a"), (12, None, None)]
)
def test_the_draft_and_then_the_projector_leave_before_any_layer_does(room_gb, projector, draft):
    placement = choose(replace(DENSE, projector=2 * GB, draft=GB), [gpu("a", room_gb)]).placement
    assert placement == Placement((("a", 11),), projector=projector, draft=draft)


def test_a_second_gpu_that_is_too_small_for_layers_may_hold_the_projector():
    placement = choose(replace(DENSE, projector=GB), [gpu("a", 12), gpu("b", 1)]).placement
    assert placement == Placement((("a", 11),), projector="b")


def test_a_number_of_layers_is_kept_to_and_may_use_the_reserve():
    assert layers(DENSE, gpu("a", 80), layers=3) == {"a": 3}
    assert layers(DENSE, gpu("a", 80), layers=999) == {"a": 11}
    tight, over = (choose(DENSE, [gpu("a", room_gb)], layers=999) for room_gb in (11.9, 11))
    assert tight.placement == over.placement == Placement((("a", 11),))
    assert (tight.fits, over.fits) == (True, False)


def test_other_models_give_way_only_if_they_must_and_in_their_order():
    others = [{"b": 10 * GB}, {"a": 20 * GB}]
    assert layers(DENSE, gpu("a", 12, 32), gpu("b", 3, 13), others=others) == {"a": 11}
    assert layers(DENSE, gpu("a", 4, 24), gpu("b", 3, 13), others=others) == {"b": 11}
    assert layers(DENSE, gpu("a", 0, 20), gpu("b", 0, 10), others=others) == {"a": 11}


def test_no_more_comes_back_than_a_gpu_has():
    assert layers(DENSE, gpu("a", 8), others=[{"a": 8 * GB}]) == {"a": 7}


def test_a_demand_is_read_from_the_tensors():
    tensors = {"token_embd.weight": 500, "blk.0.attn_q.weight": 10, "blk.0.ffn_up.weight": 20}
    tensors |= {"blk.1.ffn_up_exps.weight": 100, "blk.1.ffn_up_shexp.weight": 7, "blk.9.unused.weight": 1}
    assert Demand.of(Need(137 + 50, 8, 3), 3, tensors) == Demand((34, 11, 50), (0, 100, 0), 3)


@st.composite
def demands(draw):
    sizes = st.integers(0, 2 * GB)
    blocks = draw(st.lists(st.tuples(sizes, st.just(0) | sizes), min_size=1, max_size=8))
    dense, experts = zip(*blocks, (draw(sizes), 0), strict=True)
    return Demand(dense, experts, draw(sizes), draw(st.just(0) | sizes), draw(st.just(0) | sizes))


@st.composite
def machines(draw):
    kinds = st.tuples(st.integers(-GB, 12 * GB), st.sampled_from(["CUDA", "Vulkan"]), st.booleans())
    return [
        Gpu(f"gpu{index}", free, 12 * GB, backend, is_integrated=is_integrated)
        for index, (free, backend, is_integrated) in enumerate(draw(st.lists(kinds, max_size=4)))
    ]


@given(demands(), machines(), st.none() | st.integers(1, 12), st.booleans())
def test_a_placement_fits_has_each_layer_once_and_keeps_to_one_kind_of_gpu(demand, gpus, wanted, spread):
    choice = choose(demand, gpus, layers=wanted, spread=spread)
    placement, by_name = choice.placement, {each.name: each for each in gpus}
    taken, counts = demand.by_gpu(placement), [count for _, count in placement.gpus]
    assert choice.fits == all(size <= by_name[name].free_bytes - choice.reserve_bytes for name, size in taken.items())
    assert choice.fits or wanted
    assert len({(by_name[name].backend, by_name[name].is_integrated) for name in taken}) <= 1
    if counts:
        assert min(counts) > 0
        assert sum(counts) + placement.cpu_layers == len(demand.layers)
    if wanted and gpus:
        assert sum(counts) == min(wanted, len(demand.layers))


@given(demands(), st.integers(0, 20 * GB), st.integers(0, 5 * GB))
def test_more_room_never_leaves_more_on_the_cpu(demand, free, more):
    def left(size):
        placement = choose(demand, [Gpu("a", size, size)]).placement
        return (not placement.gpus, placement.cpu_layers, placement.cpu_experts)

    assert left(free + more) <= left(free)


def device(name, description="card", bus_id="", is_integrated=False, total_bytes=8 * GB):
    fields = {"backend": name.rstrip("0123456789"), "free_bytes": total_bytes // 2, "is_gpu": name != "CPU"}
    return SimpleNamespace(
        name=name,
        description=description,
        bus_id=bus_id,
        fault="",
        is_integrated=is_integrated,
        total_bytes=total_bytes,
        **fields,
    )


def names(*devices, **keywords):
    return [each.name for each in usable(devices, 16 * GB, **keywords)]


def test_a_card_that_two_back_ends_drive_is_used_through_the_first():
    cuda = [device("CPU"), device("CUDA0", bus_id="01"), device("CUDA1", bus_id="02")]
    vulkan = [device("Vulkan0", bus_id="02"), device("Vulkan1", bus_id="03"), device("Vulkan2")]
    assert names(*cuda, *vulkan) == ["CUDA0", "CUDA1", "Vulkan1"]
    assert passed_over(cuda + vulkan)["Vulkan0"] == "it is the same card as CUDA1"
    assert names(device("Vulkan0"), device("Vulkan1")) == ["Vulkan0", "Vulkan1"]


@pytest.mark.parametrize(
    ("name", "description", "by_default"),
    [("CUDA0", "Orin", 1), ("ROCm0", "Radeon 8060S Graphics", 1), ("ROCm0", "Radeon 780M", 0), ("Vulkan0", "Iris", 0)],
)
def test_an_integrated_gpu_is_used_if_it_is_a_fast_one_or_is_asked_for(monkeypatch, name, description, by_default):
    for setting, count in ("", by_default), ("1", 1), ("0", 0):
        monkeypatch.setenv("OLLAMA_IGPU_ENABLE", setting)
        assert len(names(device(name, description, is_integrated=True))) == count


def test_whose_memory_is_the_cpus():
    carved_out = device("CUDA2", is_integrated=True, total_bytes=96 * GB)
    devices = [device("CUDA0"), device("CUDA1", is_integrated=True), carved_out, device("MTL0", "M4")]
    assert [each.shares_memory for each in usable(devices, 16 * GB)] == [False, True, False, True]


def test_a_gpu_that_reports_no_memory_is_tried_only_if_layers_are_demanded_and_there_is_no_other():
    silent = device("CUDA0", total_bytes=0)
    assert (names(silent), names(silent, forced=True)) == ([], ["CUDA0"])
    assert names(silent, device("CUDA1"), forced=True) == ["CUDA1"]


def test_the_overhead_is_taken_off_each_gpu(monkeypatch):
    monkeypatch.setenv("OLLAMA_GPU_OVERHEAD", str(GB))
    (found,) = usable([device("CUDA0")], 16 * GB)
    assert (found.free_bytes, found.total_bytes) == (3 * GB, 7 * GB)
