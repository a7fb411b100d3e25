"""What `verify` prints."""

from collections.abc import Sequence

from ollama_native.cli.managing import note_a_far_server
from ollama_native.errors import ModelFileError
from ollama_native.progress import terminal_progress
from ollama_native.store import verifying
from ollama_native.store.store import Store


def verify(names: Sequence[str], *, repair: bool, insecure: bool) -> None:
    """Raises `ModelFileError` if a model is left damaged."""
    note_a_far_server()
    store = Store()
    with terminal_progress(plain=True) as show:
        found = verifying.verify(store, names, show)
        left = verifying.repair(store, found.faults, show, insecure=insecure) if repair else found.faults
    for fault in found.faults:
        print(f"{fault.path} {fault.problem}" if fault in left else f"{fault.path} is mended")
        print(f"  needed by {', '.join(map(str, fault.models)) or 'no model'}")
    print(f"checked {_counted(found.models, 'model')} and {_counted(found.blobs, 'blob')}", flush=True)
    if damaged := {name for fault in left for name in fault.models}:
        fetchable = not repair and any(fault.layer for fault in left)
        raise ModelFileError(
            f"{_counted(len(damaged), 'model')} damaged; "
            f"{'`ollama-native verify --repair` fetches the blobs of pulled models, or ' if fetchable else ''}"
            "pull, create or import each again, or remove it"
        )


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
