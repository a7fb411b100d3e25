"""A runtime on a machine whose memory and models are made up."""

import threading
from contextlib import closing

from ollama_native.errors import ModelFileError, WorkerError
from ollama_native.estimate import CPU
from ollama_native.options import LoadOptions
from ollama_native.runtime.leases import Runtime
from tests.processes import PATIENCE_S
from tests.runtime.fakes import DONE, estimate, spec

SMALL, LARGE = LoadOptions(num_ctx=256), LoadOptions(num_ctx=512)
SIZE = 10**9


class FakeHost:
    """Has touched only a tenth of what it needs on the CPU, as if its weights were mapped."""

    def __init__(self, spec, options, needs):
        self.spec, self.name, self.options, self.needs = spec, spec.name, options, needs
        self.alive = True
        self.crash = None
        self.closed = threading.Event()

    def private_bytes(self):
        return self.needs.get(CPU, 0) // 10

    def submit(self, request, sink):
        sink(DONE)
        return lambda: None

    def close(self):
        self.closed.set()


class Machine:
    """A dry run ends only while `measured` is set, and a load only while `open` is.

    A model needs `SIZE` of the CPU's memory unless `needs` has its name.
    """

    def __init__(self):
        self.hosts = []
        self.memory = {CPU: 100 * SIZE}
        self.swap_bytes = 0
        self.needs = {}
        self.measuring = threading.Event()
        self.measured = threading.Event()
        self.measured.set()
        self.loading = threading.Event()
        self.open = threading.Event()
        self.open.set()
        self.runtime = Runtime(self._load)

    def lease(self, name="model", options=SMALL, keep_alive_s=None, weights=None):
        return self.runtime.lease(spec(name, weights), options, keep_alive_s)

    def use(self, *arguments, **keywords):
        with closing(self.lease(*arguments, **keywords)) as lease:
            return host_of(lease)

    def names(self):
        return sorted(resident.spec.name for resident in self.runtime.loaded())

    def settle(self):
        """Unloading comes before loading, so after this load everything that is due has been done."""
        self.use(f"probe {len(self.hosts)}", keep_alive_s=0)

    def _living(self):
        return [host for host in self.hosts if host.alive and not host.closed.is_set()]

    def _free(self, device):
        taken = (host.private_bytes() if device == CPU else host.needs.get(device, 0) for host in self._living())
        return self.memory[device] - sum(taken)

    def _load(self, spec, options, make_room):
        self.measuring.set()
        assert self.measured.wait(PATIENCE_S)
        needs = self.needs.get(spec.name, {CPU: SIZE})
        free = {device: self._free(device) for device in self.memory}
        make_room(estimate(spec.name, needs, free, options.num_ctx, swap_bytes=self.swap_bytes))
        self.loading.set()
        self.open.wait()
        if spec.name == "damaged":
            raise ModelFileError("the file is incomplete")
        if spec.name == "fatal":
            raise WorkerError("the worker process stopped unexpectedly")
        if spec.name == "bug":
            raise KeyError("oops")
        for device, size in needs.items():
            claimed = size + sum(host.needs.get(device, 0) for host in self._living())
            assert claimed <= self.memory[device] + self.swap_bytes, "the machine is overcommitted"
        self.hosts.append(FakeHost(spec, options, needs))
        return self.hosts[-1]


def host_of(lease):
    return lease.ready.result(PATIENCE_S)
