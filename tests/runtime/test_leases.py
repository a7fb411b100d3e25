import math
import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from ollama_native.errors import BusyError, ClosedError, Error, ModelFileError
from ollama_native.options import LoadOptions
from ollama_native.request import Request
from ollama_native.runtime.leases import Resident
from tests.processes import PATIENCE_S
from tests.runtime.fakes import spec
from tests.runtime.machines import LARGE, SIZE, SMALL, host_of


def test_concurrent_requests_and_names_that_share_weights_share_one_load(machine):
    machine.open.clear()
    leases = [machine.lease(name, weights="blob") for name in "aabb"]
    machine.open.set()
    assert [host_of(lease) for lease in leases] == machine.hosts * 4


def test_a_loaded_model_answers_while_another_loads(machine):
    host = machine.use("a")
    machine.open.clear()
    machine.lease("b")
    assert machine.use("a") is host


def test_a_reload_waits_for_running_requests_and_newer_ones_do_not_pass_it(machine):
    running = machine.lease(options=SMALL)
    first = host_of(running)
    reload, newer = machine.lease(options=LARGE), machine.lease(options=SMALL)
    machine.settle()
    assert not any([first.closed.is_set(), reload.ready.done(), newer.ready.done()])
    running.close()
    assert host_of(reload).options == LARGE
    assert first.closed.is_set()
    reload.close()
    assert host_of(newer).options == SMALL


def test_waiting_requests_are_grouped_by_their_options(machine):
    machine.open.clear()
    leases = [machine.lease(options=options) for options in [SMALL, LARGE] * 3]
    machine.open.set()
    for lease in leases[::2] + leases[1::2]:
        assert host_of(lease).options == lease.setup.options
        lease.close()
    assert len(machine.hosts) == 2


def test_a_withdrawn_reload_frees_the_requests_behind_it(machine):
    host = host_of(machine.lease(options=SMALL))
    reload, newer = machine.lease(options=LARGE), machine.lease(options=SMALL)
    reload.close()
    assert host_of(newer) is host


def test_the_last_event_ends_the_lease_even_if_no_one_reads_it(machine):
    machine.lease(options=SMALL).submit(Request("hi"), lambda event: None)
    assert machine.use(options=LARGE).options == LARGE


@pytest.mark.parametrize("room", [1, 2, 3])
def test_no_mix_of_requests_wedges_or_closes_a_model_in_use(machine, room):
    machine.memory["CPU"] = room * SIZE

    def client(seed):
        rng = random.Random(seed)
        for _ in range(100):
            lease = machine.lease(rng.choice("abc"), rng.choice([SMALL, LARGE]), rng.choice([None, 0, 0.001, 60]))
            if rng.random() < 0.8:
                host = host_of(lease)
                if rng.random() < 0.2:
                    machine.runtime.unload(lease.spec.name)
                assert (host.name, host.options, host.closed.is_set()) == (lease.spec.name, lease.setup.options, False)
            lease.close()
            if rng.random() < 0.1:
                machine.runtime.unload(rng.choice("abc"))

    with ThreadPoolExecutor(12) as threads:
        list(threads.map(client, range(12)))
    machine.runtime.close()
    machine.runtime.join()
    assert all(host.closed.is_set() for host in machine.hosts)


@pytest.mark.parametrize("keep_alive_s", [0, 0.01])
def test_keep_alive_counts_from_when_the_model_goes_idle(machine, keep_alive_s):
    lease = machine.lease(keep_alive_s=keep_alive_s)
    host = host_of(lease)
    machine.settle()
    assert not host.closed.is_set()
    lease.close()
    assert host.closed.wait(PATIENCE_S)


def test_the_environment_sets_the_default_but_does_not_undo_a_request(machine, monkeypatch):
    monkeypatch.setenv("OLLAMA_KEEP_ALIVE", "0")
    kept = machine.use("kept", keep_alive_s=math.inf)
    assert machine.use("kept") is kept
    assert machine.use("other").closed.wait(PATIENCE_S)
    assert not kept.closed.is_set()


def test_unloading_frees_an_idle_model_at_once_and_a_busy_one_afterwards(machine):
    idle, lease = machine.use("idle"), machine.lease("busy")
    busy = host_of(lease)
    for name in ("idle", "busy", "never loaded"):
        machine.runtime.unload(name)
    assert (idle.closed.is_set(), busy.closed.is_set()) == (True, False)
    lease.close()
    assert busy.closed.wait(PATIENCE_S)


def test_any_name_of_its_weights_unloads_a_model(machine):
    host = machine.use("first", weights="blob")
    machine.runtime.unload("second", host.spec.weights)
    assert host.closed.is_set()


@pytest.mark.parametrize("client_stays", [True, False])
def test_a_model_that_is_unloaded_as_it_loads_goes_after_its_requests(machine, client_stays):
    machine.open.clear()
    lease = machine.lease(keep_alive_s=math.inf)
    machine.loading.wait(PATIENCE_S)
    if not client_stays:
        lease.close()
    machine.runtime.unload("model")
    machine.open.set()
    machine.settle()
    assert machine.hosts[0].closed.is_set() != client_stays
    lease.close()
    assert machine.hosts[0].closed.wait(PATIENCE_S)


def test_unloading_does_not_wait_for_the_dry_run_of_another_model(machine):
    host = machine.use("idle")
    machine.measured.clear()
    machine.measuring.clear()
    machine.lease("slow")
    machine.measuring.wait(PATIENCE_S)
    machine.runtime.unload("idle")
    assert (machine.names(), host.closed.is_set()) == ([], False)
    machine.measured.set()
    assert host.closed.wait(PATIENCE_S)


def test_a_name_that_gets_other_weights_leaves_no_model_behind(machine):
    running = machine.lease(weights="old", keep_alive_s=math.inf)
    old, new = host_of(running), machine.use(weights="new")
    assert not old.closed.is_set()
    running.close()
    assert old.closed.wait(PATIENCE_S)
    assert [resident.spec for resident in machine.runtime.loaded()] == [new.spec]


@pytest.mark.parametrize(("name", "kind"), [("damaged", ModelFileError), ("bug", Error)])
def test_a_failed_load_fails_all_who_wait_for_it_and_no_one_else(machine, name, kind):
    machine.open.clear()
    failing, other = [machine.lease(name), machine.lease(name)], machine.lease("sound")
    machine.open.set()
    assert [type(lease.ready.exception(PATIENCE_S)) for lease in failing] == [kind, kind]
    assert host_of(other).name == "sound"


def test_closing_refuses_requests_and_frees_even_a_model_that_is_loading(machine):
    machine.use("loaded")
    machine.open.clear()
    machine.loading.clear()
    waiting = machine.lease("loading")
    machine.loading.wait(PATIENCE_S)
    machine.runtime.close()
    assert isinstance(waiting.ready.exception(0), ClosedError)
    with pytest.raises(ClosedError):
        machine.lease()
    machine.open.set()
    machine.runtime.join()
    assert [host.closed.is_set() for host in machine.hosts] == [True, True]


def test_weights_that_change_on_disk_are_loaded_again(machine, tmp_path):
    path = tmp_path / "model.gguf"
    path.write_text("first")
    first = machine.use(weights=path)
    assert machine.use(weights=path) is first
    path.write_text("the second")
    assert machine.use(weights=path) is not first
    assert first.closed.is_set()


@pytest.mark.parametrize(
    "other",
    [{"adapters": (Path("lora"),)}, {"projectors": (Path("eyes"),)}, {"draft": spec("small")}],
    ids=["adapter", "projector", "draft"],
)
def test_names_that_share_only_their_weights_never_get_each_others_model(machine, other):
    specs = [spec("plain", "blob"), spec("tuned", "blob", **other)]
    for wanted in specs * 2:
        with closing(machine.runtime.lease(wanted, SMALL)) as lease:
            assert host_of(lease).spec == wanted


def test_adapters_of_one_size_and_age_are_told_apart(machine, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
        os.utime(tmp_path / name, ns=(0, 0))
        with closing(machine.runtime.lease(spec(name, "blob", adapters=(tmp_path / name,)), SMALL)) as lease:
            assert host_of(lease).name == name


@pytest.mark.parametrize(("first", "second"), [(0, 4096), (4096, 0), (8192, 100_000)])
def test_values_of_num_ctx_that_mean_one_window_share_a_load(machine, first, second):
    assert machine.use(options=LoadOptions(num_ctx=first)) is machine.use(options=LoadOptions(num_ctx=second))


def test_a_request_that_takes_any_setup_causes_no_reload(machine):
    machine.open.clear()
    machine.lease("other")
    leases = [machine.runtime.lease(spec(), SMALL, as_loaded=True), machine.lease(options=LARGE)]
    machine.open.set()
    leases.append(machine.runtime.lease(spec(), SMALL, as_loaded=True))
    assert [host_of(lease).options for lease in leases] == [LARGE] * 3


@pytest.mark.parametrize("loaded", [True, False])
def test_requests_beyond_the_queue_are_refused_at_once_and_the_rest_are_served(machine, monkeypatch, loaded):
    monkeypatch.setenv("OLLAMA_MAX_QUEUE", "4")
    monkeypatch.setenv("OLLAMA_NUM_PARALLEL", "1")
    if loaded:
        machine.use()
    machine.open.clear()
    admitted = [machine.lease() for _ in range(5)]
    for _ in range(27):
        with pytest.raises(BusyError, match="maximum pending requests exceeded"):
            machine.lease()
    other = machine.lease("other")
    with pytest.raises(BusyError):
        machine.lease("other")
    admitted.pop().close()
    admitted.append(machine.lease())
    machine.open.set()
    assert {host_of(lease).name for lease in admitted} == {"model"}
    assert host_of(other).name == "other"


def test_the_list_of_models_is_live(machine):
    machine.use("brief", SMALL, 60, weights="blob")
    machine.use("alias", SMALL, weights="blob")
    machine.use("lasting", LARGE, math.inf)
    busy = machine.lease("busy", keep_alive_s=0)
    host_of(busy)
    lasting, alias, running = machine.runtime.loaded()
    assert lasting == Resident(spec("lasting"), SIZE, 0, 512, math.inf)
    assert (alias.spec.name, alias.num_ctx) == ("alias", 256)
    assert 0 < alias.expires_in_s < 60
    assert (running.spec.name, running.expires_in_s) == ("busy", 0)
    busy.close()
    assert machine.names() == ["alias", "lasting"]


def test_a_dead_model_is_not_listed_and_the_next_request_loads_another(machine):
    dead = machine.use()
    dead.alive = False
    assert machine.names() == []
    assert machine.use() is not dead
    assert dead.closed.is_set()
    assert machine.names() == ["model"]
