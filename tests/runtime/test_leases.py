import math
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from ollama_native.errors import ClosedError, Error, ModelFileError, NotEnoughMemoryError
from ollama_native.options import LoadOptions
from ollama_native.request import Request
from ollama_native.runtime.leases import Runtime
from tests.processes import PATIENCE_S
from tests.runtime.fakes import DONE, spec

SMALL, LARGE = LoadOptions(num_ctx=256), LoadOptions(num_ctx=512)


class FakeHost:
    def __init__(self, spec, options):
        self.name, self.options = spec.name, options
        self.closed = threading.Event()

    def submit(self, request, sink):
        sink(DONE)
        return lambda: None

    def close(self):
        self.closed.set()


class Machine:
    """Loads fake hosts while `open` is set, and has memory for `room` of them."""

    def __init__(self):
        self.hosts = []
        self.room = math.inf
        self.loading = threading.Event()
        self.open = threading.Event()
        self.open.set()
        self.runtime = Runtime(self._load)

    def lease(self, name="model", options=SMALL, keep_alive_s=None, weights=None):
        return self.runtime.lease(spec(name, weights), options, keep_alive_s)

    def use(self, *arguments, **keywords):
        with closing(self.lease(*arguments, **keywords)) as lease:
            return host_of(lease)

    def settle(self):
        """Unloading comes before loading, so after this load everything that is due has been done."""
        self.use(f"probe {len(self.hosts)}")

    def _load(self, spec, options):
        self.loading.set()
        self.open.wait()
        if spec.name == "damaged":
            raise ModelFileError("the file is incomplete")
        if spec.name == "bug":
            raise KeyError("oops")
        if sum(not host.closed.is_set() for host in self.hosts) >= self.room:
            raise NotEnoughMemoryError("no room")
        self.hosts.append(FakeHost(spec, options))
        return self.hosts[-1]


@pytest.fixture
def machine():
    machine = Machine()
    yield machine
    machine.open.set()
    machine.runtime.close()
    machine.runtime.join()


def host_of(lease):
    return lease.ready.result(PATIENCE_S)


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


def test_no_mix_of_requests_wedges_or_closes_a_model_in_use(machine):
    def client(seed):
        rng = random.Random(seed)
        for _ in range(100):
            lease = machine.lease(rng.choice("ab"), rng.choice([SMALL, LARGE]), rng.choice([None, 0, 0.001, 60]))
            if rng.random() < 0.8:
                host = host_of(lease)
                if rng.random() < 0.2:
                    machine.runtime.unload(lease.spec)
                assert (host.name, host.options, host.closed.is_set()) == (lease.spec.name, lease.setup.options, False)
            lease.close()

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
        machine.runtime.unload(spec(name))
    assert (idle.closed.is_set(), busy.closed.is_set()) == (True, False)
    lease.close()
    assert busy.closed.wait(PATIENCE_S)


@pytest.mark.parametrize(("name", "kind"), [("damaged", ModelFileError), ("bug", Error)])
def test_a_failed_load_fails_all_who_wait_for_it_and_no_one_else(machine, name, kind):
    machine.open.clear()
    failing, other = [machine.lease(name), machine.lease(name)], machine.lease("sound")
    machine.open.set()
    assert [type(lease.ready.exception(PATIENCE_S)) for lease in failing] == [kind, kind]
    assert host_of(other).name == "sound"


def test_idle_models_make_room_with_the_soonest_to_expire_first(machine):
    machine.room = 2
    lasting, brief = machine.use("lasting", keep_alive_s=math.inf), machine.use("brief", keep_alive_s=600)
    machine.use("new")
    assert (lasting.closed.is_set(), brief.closed.is_set()) == (False, True)


def test_a_busy_model_is_not_unloaded_to_make_room(machine):
    machine.room = 1
    busy = host_of(machine.lease("busy"))
    with pytest.raises(NotEnoughMemoryError):
        machine.use("new")
    assert not busy.closed.is_set()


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
