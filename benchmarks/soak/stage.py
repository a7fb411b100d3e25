"""What a soak and a stress test have in common: the server, the answers alone, and the inspection at the end."""

import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.soak import models
from benchmarks.soak.client import Client
from benchmarks.soak.record import Case, Ending, Record, Reply, SoakError
from benchmarks.soak.server import Server
from benchmarks.soak.watch import Watch


@dataclass(frozen=True)
class Plan:
    seed: int
    threads: int
    """Of each model."""
    patience_s: float
    log: Path


class Stage:
    def __init__(self, server: Server, watch: Watch, patience_s: float) -> None:
        self.server = server
        self.watch = watch
        self._patience_s = patience_s
        self._alone: dict[Case, Reply] = {}
        self._clients: list[Client] = []
        self._idle_descriptors = 0
        self._began_at = 0.0

    def rehearse(self, cases: Iterable[Case]) -> None:
        """Asks each case alone, and unloads the models, so that nothing of these answers is cached for the run."""
        note("asking each case alone")
        client = Client(self.server.port, self._patience_s, {})
        for case in cases:
            self._alone[case] = client.ask(case, case.dialects[0], stream=False)
            if wrong := client.exchanges[-1].flaw or client.exchanges[-1].error:
                raise SoakError(f"{case.kind} on {case.model} failed even alone: {wrong}")
        client.hang_up()
        self._idle_descriptors = self.server.idle_descriptors()
        self._began_at = time.monotonic()

    def client(self) -> Client:
        self._clients.append(client := Client(self.server.port, self._patience_s, self._alone))
        return client

    def record(self, ended_at: float, last_cases: Iterable[Case]) -> Record:
        """Asks `last_cases`, which shows that their models are ready, and then takes the server apart."""
        client = self.client()
        for case in last_cases:
            client.ask(case, case.dialects[0], stream=False)
        for each in self._clients:
            each.hang_up()
        listed, workers = self.server.listed(), [life.model for life in self.watch.living().values()]
        descriptors = self._idle_descriptors, self.server.idle_descriptors(self._idle_descriptors)
        # The server must have a worker to take with it.
        self.server.keep(models.STEADY, -1)
        self.watch.living()
        self.watch.close()
        ending = Ending(listed, workers, descriptors, *self.server.stop(), self.server.log())
        exchanges = sorted((each for client in self._clients for each in client.exchanges), key=lambda e: e.sent_at)
        watch = self.watch
        return Record(self._began_at, ended_at, exchanges, watch.faults, watch.server, watch.workers, ending)


@contextmanager
def staged(plan: Plan, names: Collection[str], settings: Mapping[str, str]) -> Iterator[Stage]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="ollama-native-soak-")))
        note("filling a store")
        by_weights = models.stock(folder, names, plan.threads)
        server = Server(folder / "store", plan.log, settings)
        stack.callback(server.kill)
        yield Stage(server, stack.enter_context(closing(Watch(server, by_weights))), plan.patience_s)


def side_by_side(tasks: Iterable[Callable[[], object]]) -> None:
    """Raises what a task raises. The threads are daemons, so that Ctrl-C need not wait for the requests."""
    errors: list[Exception] = []

    def run(task: Callable[[], object]) -> None:
        try:
            task()
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=run, args=(task,), daemon=True) for task in tasks]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]


def note(text: str) -> None:
    print(f"{time.strftime('%H:%M:%S')} {text}", file=sys.stderr, flush=True)
