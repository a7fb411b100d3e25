"""Delays a real load. A server under test imports this too, so it is apart from the tests that use it."""

from ollama_native import settings
from tests.processes import wait_until


def held(new_tenant):
    """The first load of the model "held" leaves the file "loading" in the store, and waits for its weights to go."""

    def wait_then_load(runtime, slot, lease):
        mark = settings.models_dir() / "loading"
        if lease.spec.name == "held:latest" and not mark.exists():
            mark.touch()
            wait_until(lambda: not lease.spec.weights[0].exists())
        return new_tenant(runtime, slot, lease)

    return wait_then_load
