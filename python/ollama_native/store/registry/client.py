"""One model's repository in a registry that speaks Ollama's protocol."""

from functools import partial

import httpx

from ollama_native import settings
from ollama_native.errors import Error, InvalidRequestError, NetworkError, NotFoundError
from ollama_native.store.manifest import MANIFEST, Layer
from ollama_native.store.names import DEFAULT_HOST, Name
from ollama_native.store.registry import tokens
from ollama_native.store.registry.download import RemoteFile
from ollama_native.store.registry.session import Reply, Session, TransientError, excerpt, origin, refusal

MIRROR_VARIABLE = "OLLAMA_NATIVE_REGISTRY"


class Registry:
    def __init__(self, text: str, *, insecure: bool) -> None:
        """`text` is the model's name as the user gave it, which may have a scheme."""
        self.name = Name.parse(text)
        self.session = _session(text, self.name.host, insecure)
        self.session.renew = partial(tokens.authorization, self.session)

    def close(self) -> None:
        self.session.close()

    def url(self, path: str) -> httpx.URL:
        return self.session.url(f"/v2/{self.name.namespace}/{self.name.model}/{path}")

    def blob(self, layer: Layer) -> RemoteFile:
        return RemoteFile(layer.sha256[:12], self.url(f"blobs/sha256:{layer.sha256}"), layer.size, layer.sha256)

    def manifest(self) -> bytes:
        try:
            reply = self.ask("GET", f"manifests/{self.name.tag}", {"Accept": MANIFEST})
            if reply.status == 404:
                raise NotFoundError("pull model manifest: file does not exist")
            return self.checked(reply).body
        except NetworkError as error:
            raise NetworkError(f"pull model manifest: {error}") from None

    def put_manifest(self, data: bytes) -> None:
        headers = {"Content-Type": MANIFEST, "Content-Length": str(len(data))}
        self.checked(self.ask("PUT", f"manifests/{self.name.tag}", headers, data))

    def ask(self, method: str, path: str, headers: dict[str, str] | None = None, body: bytes = b"") -> Reply:
        """A request that is not repeated, so that a wrong address is found out at once."""
        try:
            return self.session.request(method, self.url(path), headers, (lambda: [body]) if body else None)
        except TransientError as error:
            plain = "WRONG_VERSION_NUMBER" in str(error) or "record layer failure" in str(error)
            advice = "if it has no TLS, add --insecure" if plain else "check the name, the connection and HTTPS_PROXY"
            raise NetworkError(f"cannot reach {origin(self.session.base)} ({error}); {advice}") from None

    def checked(self, reply: Reply) -> Reply:
        if not reply.head.is_success:
            raise self._error(reply.head, reply.body)
        return reply

    def download_error(self, response: httpx.Response) -> Error:
        if response.status_code == 404:
            return NetworkError(f"{origin(response.url)} lacks a blob of '{self.name}': file does not exist")
        return self._error(response, next(response.iter_bytes(), b""))

    def _error(self, response: httpx.Response, body: bytes) -> NetworkError:
        # A redirect can lead to any server that this machine reaches, whose words are not for the caller.
        if not self.session.owns(response.url):
            return refusal(response, f"{origin(response.url)} answered {response.status_code}")
        if response.status_code == 401:
            return tokens.denied(self.session, body)
        return refusal(response, f"{response.status_code}: {excerpt(body)}")


def _session(text: str, host: str, insecure: bool) -> Session:
    scheme = text.partition("://")[0].lower() if "://" in text else "https"
    if scheme not in ("http", "https"):
        raise InvalidRequestError(f"invalid model name '{text}': its scheme is neither https nor http")
    if scheme == "http" and not insecure:
        raise InvalidRequestError("insecure protocol http; add --insecure to allow it")
    mirror = settings.text(MIRROR_VARIABLE) if host.lower() == DEFAULT_HOST else ""
    try:
        return Session(mirror or f"{'http' if insecure else 'https'}://{host}")
    except ValueError as error:
        culprit = MIRROR_VARIABLE if mirror else f"the host of '{text}'"
        raise InvalidRequestError(f"{culprit} is {error}") from None
