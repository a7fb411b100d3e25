"""The model that `run` talks to, wherever it runs."""

from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

from ollama_native.chat.capabilities import template_capabilities
from ollama_native.cli import managing
from ollama_native.cli.connection import Connection
from ollama_native.cli.preferences import Preferences
from ollama_native.cli.spinner import Spinner
from ollama_native.client.local import LocalTransport
from ollama_native.client.transport import Json
from ollama_native.errors import Error, InvalidRequestError, NotFoundError
from ollama_native.formats.gguf_file import read_parts
from ollama_native.formats.purpose import purpose
from ollama_native.progress import terminal_progress
from ollama_native.request import Preset, Think
from ollama_native.store.local import Gguf, find_local, projector_beside
from ollama_native.store.locating import locate
from ollama_native.store.names import Name
from ollama_native.store.store import Store


@dataclass
class Target:
    name: str
    connection: Connection
    description: Json
    """In the shape of `/api/show`."""
    files: tuple[Path, ...] = ()
    """The GGUF file and any projector, if the model is in no store."""

    @classmethod
    def find(cls, name: str, *, pull: bool, insecure: bool = False) -> "Target":
        """A path runs in this process, since a server reads only its own store."""
        local = find_local(name, Path.cwd(), Store())
        if isinstance(local, Gguf):
            files = tuple(gguf.parts[0].absolute() for gguf in (local, projector_beside(local)) if gguf)
            return cls(name, Connection(), _description_of(local), files)
        parsed = Name.match(name)
        connection = Connection() if local else Connection.find()
        try:
            if local or (pull and connection.url is None and parsed and parsed.on_hub):
                # This converts a folder, and also repairs what came from the Hub.
                with terminal_progress(plain=True) as show:
                    name = locate(name, Store(), show).name
            elif pull:
                return cls(name, connection, _described_or_pulled(connection, name, insecure))
            return cls(name, connection, connection.transport.call("show", {"model": name}))
        except BaseException:
            connection.close()
            raise

    def close(self) -> None:
        self.connection.close()

    def can(self, *capabilities: str) -> bool:
        """Whether it has any of them."""
        return not set(capabilities).isdisjoint(self.description.get("capabilities") or ())

    @property
    def takes_files(self) -> bool:
        return self.can("vision", "audio")

    def check_think(self, think: Think) -> None:
        if think and not self.can("thinking"):
            raise InvalidRequestError(f'"{self.name}" does not support thinking')

    @property
    def embeds(self) -> bool:
        """Also true of an encoder whose file names no pooling, which Ollama takes for a text model."""
        info = self.description.get("model_info") or {}
        return self.can("embedding") or info.get(f"{info.get('general.architecture')}.attention.causal") is False

    def load(self, preferences: Preferences) -> None:
        with Spinner():
            self.call("generate", {"keep_alive": preferences.keep_alive, "options": preferences.options})

    def call(self, route: str, fields: Json) -> Json:
        return self.connection.transport.call(route, {"model": self.name, **fields})

    def stream(self, route: str, fields: Json) -> Generator[Json, None, None]:
        return self.connection.transport.stream(route, {"model": self.name, **fields})

    def backend(self, preferences: Preferences) -> str | None:
        """What computes. A server does not say."""
        transport = self.connection.transport
        return transport.info(self.name, preferences.options).backend if isinstance(transport, LocalTransport) else None


def _described_or_pulled(connection: Connection, name: str, insecure: bool) -> Json:
    try:
        return connection.transport.call("show", {"model": name})
    except Error as error:
        if error.status_code != NotFoundError.status_code:
            raise
    with terminal_progress(plain=True) as show:
        managing.follow(connection, "pull", {"model": name, "insecure": insecure}, show)
    return connection.transport.call("show", {"model": name})


def _description_of(gguf: Gguf) -> Json:
    """What `/api/show` would say, as far as the file's header tells."""
    from ollama_native.formats.library.projector import has_tower

    headers = read_parts(gguf.parts)
    first, metadata = headers[0], headers[0].metadata
    keys = [key for key in metadata if key.startswith(f"{first.architecture}.")]
    template = str(metadata.get("tokenizer.chat_template", ""))
    embeds = purpose(metadata, (tensor.name for header in headers for tensor in header.tensors)).embeds
    sees = has_tower(headers) or projector_beside(gguf)
    abilities = [*(["vision"] if sees else []), *template_capabilities(Preset(), template)]
    return {
        "capabilities": ["embedding"] if embeds else ["completion", *abilities],
        "details": {"quantization_level": first.file_type},
        "model_info": {
            "general.architecture": first.architecture,
            "general.parameter_count": sum(header.parameters for header in headers),
            **{key: metadata[key] for key in keys},
        },
        "template": template,
    }
