"""The commands that change the store, or what the server has loaded."""

from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from ollama_native import settings
from ollama_native.cli.connection import Connection
from ollama_native.cli.terminal import print_note, reason
from ollama_native.client.transport import Json
from ollama_native.errors import Error, NetworkError, NotFoundError
from ollama_native.events import Progress, Report
from ollama_native.progress import terminal_progress
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.names import DEFAULT_HOST, Name
from ollama_native.store.store import Store


def read_modelfile(path: Path | None) -> Modelfile:
    """As in Ollama, a folder that holds weights needs none."""
    if path is None and not Path("Modelfile").exists():
        if not any(file.suffix.lower() in (".gguf", ".safetensors") for file in Path().iterdir()):
            raise NotFoundError("no Modelfile or safetensors files found; name a Modelfile with -f")
        return Modelfile(".")
    return Modelfile.read(path or "Modelfile")


def create(name: str, modelfile: Modelfile, *, quantize: str | None = None, draft_quantize: str | None = None) -> None:
    from ollama_native.store import creating, sending

    Name.parse(name)  # Before gigabytes are uploaded.
    with Connection.find() as connection, terminal_progress(plain=True) as show:
        if connection.url is None:
            creating.create(name, modelfile, Store(), show, quantize=quantize, draft_quantize=draft_quantize)
            return
        body = sending.request_body(modelfile, partial(connection.transport.send_blob, progress=show), show)
        types = {field: kind for field, kind in (("quantize", quantize), ("draft_quantize", draft_quantize)) if kind}
        follow(connection, "create", {**body, **types, "model": name}, show)


def pull(name: str, *, insecure: bool) -> None:
    with Connection.find() as connection, terminal_progress(plain=True) as show:
        follow(connection, "pull", {"model": name, "insecure": insecure}, show)


def push(name: str, *, insecure: bool) -> None:
    with Connection.find() as connection, terminal_progress(plain=True) as show:
        follow(connection, "push", {"model": name, "insecure": insecure}, show)
    pushed = Name.parse(name)
    at_ollama = pushed.host == DEFAULT_HOST and not settings.text("OLLAMA_NATIVE_REGISTRY")
    place = f"https://ollama.com/{pushed}".removesuffix(":latest") if at_ollama else pushed
    print(f"\nYou can find your model at:\n\n\t{place}", flush=True)


def follow(connection: Connection, route: str, body: Json, show: Report) -> None:
    """Run a pull, a push or a create to its end."""
    step: Json = {}
    with closing(connection.transport.stream(route, body)) as steps:
        for step in steps:
            show(Progress(step.get("status", ""), step.get("digest"), step.get("total"), step.get("completed")))
    if step.get("status") != "success":
        raise NetworkError(f"the server ended the {route} before it was complete")


def copy(source: str, destination: str) -> None:
    with Connection.find() as connection:
        connection.transport.call("copy", {"source": source, "destination": destination})
    print(f"copied '{source}' to '{destination}'", flush=True)


def remove(names: Sequence[str]) -> None:
    """Ends at the first that fails."""
    with Connection.find() as connection:
        for name in names:
            if connection.url:
                # A model that is too damaged to be unloaded must still go.
                with suppress(Error):
                    _unload(connection, name)
            connection.transport.call("delete", {"model": name})
            print(f"deleted '{name}'", flush=True)


def stop(name: str) -> None:
    with Connection.find() as connection:
        try:
            if connection.url:
                _unload(connection, name)
            else:
                Store().read(name)  # With no server, all that can be wrong is the name.
        except Error as error:
            if error.status_code == NotFoundError.status_code:
                raise NotFoundError(f'couldn\'t find model "{name}" to stop') from None
            raise


def _unload(connection: Connection, name: str) -> None:
    connection.transport.call("generate", {"model": name, "keep_alive": 0})


def export_model(name: str, path: Path) -> None:
    from ollama_native.store import archive

    note_a_far_server()
    with terminal_progress(plain=True) as show:
        archive.export_model(Store(), name, path, show)


def import_model(path: Path, name: str | None) -> None:
    from ollama_native.store import archive

    note_a_far_server()
    with terminal_progress(plain=True) as show:
        stored = archive.import_model(Store(), path, name, show)
    print(f"imported '{stored}'", flush=True)


def note_a_far_server() -> None:
    connection = Connection.find()
    if connection.is_far:
        print_note(f"this uses the store at {Store().root}, not that of the server at {connection.url}")


def note_server_version() -> None:
    try:
        with Connection.find() as connection:
            if connection.url:
                print_note(f"the server at {connection.url} reports version {connection.ask('version').get('version')}")
    except (Error, OSError) as error:
        print_note(reason(error))
