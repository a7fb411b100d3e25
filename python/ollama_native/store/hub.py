"""Lists and downloads the files of a Hugging Face repository.

huggingface_hub supplies the user's token and cache folder. The transfer is ours: that library's own would keep a
second copy of every model, retry an unreachable host for a long time, and draw its own progress bars.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import httpx
import huggingface_hub
from huggingface_hub import constants

from ollama_native import settings
from ollama_native.errors import NetworkError, NotFoundError
from ollama_native.formats.stream import Chunks, Stream

_ANSWER_TIMEOUT_S = 10
_STALL_TIMEOUT_S = 60


@dataclass(frozen=True)
class HubFile:
    name: str
    size: int
    oid: str
    """The SHA-256 of a large file, or git's SHA-1 of a small one."""

    @property
    def sha256(self) -> str | None:
        return self.oid if len(self.oid) == 64 else None


class Repository:
    def __init__(self, owner: str, name: str) -> None:
        self.label = f"hf.co/{owner}/{name}"
        self._id = f"{owner}/{name}"
        self._endpoint = (settings.text("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        if settings.flag("HF_HUB_OFFLINE"):
            raise NetworkError(f"cannot pull {self.label} while HF_HUB_OFFLINE is set")
        headers = {"User-Agent": "ollama-native"}
        if token := huggingface_hub.get_token():
            if not (token.isascii() and token.isprintable()):
                raise NetworkError("the Hugging Face token has characters that no token has; check HF_TOKEN")
            headers["Authorization"] = f"Bearer {token}"  # httpx drops it when redirected to another host.
        try:
            self._client = httpx.Client(headers=headers, follow_redirects=True, timeout=_ANSWER_TIMEOUT_S)
        except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
            raise NetworkError(f"cannot use the proxy or certificate settings of this environment: {error}") from None

    def close(self) -> None:
        self._client.close()

    def files(self) -> dict[str, HubFile]:
        files = {}
        url, query = f"{self._endpoint}/api/models/{self._id}/tree/main", "recursive=true"
        while query:
            with self._get(f"{url}?{query}", _ANSWER_TIMEOUT_S) as response:
                response.read()
            try:
                for entry in response.json():
                    if entry["type"] == "file":
                        oid = (entry.get("lfs") or entry)["oid"]
                        files[entry["path"]] = HubFile(str(entry["path"]), int(entry["size"]), str(oid))
            except (AttributeError, KeyError, TypeError, ValueError):
                raise NetworkError(f"{self._endpoint} did not answer as the Hugging Face Hub does") from None
            # A mirror passes on links to the Hub itself, so only the cursor is taken from them.
            query = response.links.get("next", {}).get("url", "").partition("?")[2]
        return files

    def cached(self, file: HubFile) -> Path | None:
        """The file in the user's Hugging Face cache, if this very version is there."""
        path = Path(constants.HF_HUB_CACHE, f"models--{self._id.replace('/', '--')}", "blobs", file.oid)
        found = re.fullmatch("[0-9a-f]+", file.oid) and os.path.isfile(path) and path.stat().st_size == file.size
        return path if found else None

    def download(self, file: HubFile) -> Stream:
        """The stream fails at its end if the content is not what the listing promised."""
        return Stream(file.size, self._chunks(file))

    def _chunks(self, file: HubFile) -> Chunks:
        digest = hashlib.sha256() if file.sha256 else hashlib.sha1(b"blob %d\0" % file.size, usedforsecurity=False)
        received, stall_s = 0, settings.count("HF_HUB_DOWNLOAD_TIMEOUT", _STALL_TIMEOUT_S)
        with self._get(f"{self._endpoint}/{self._id}/resolve/main/{quote(file.name)}", stall_s) as response:
            try:
                for chunk in response.iter_bytes():
                    digest.update(chunk)
                    received += len(chunk)
                    if received > file.size:
                        break
                    yield chunk
            except httpx.HTTPError as error:
                raise NetworkError(f"the download of {file.name} broke off ({_reason(error)}); try again") from None
        if digest.hexdigest() != file.oid:
            raise NetworkError(f"digest mismatch: {file.name} was damaged on its way from {self.label}; try again")

    @contextmanager
    def _get(self, url: str, read_timeout_s: float) -> Iterator[httpx.Response]:
        try:
            timeout = httpx.Timeout(_ANSWER_TIMEOUT_S, read=read_timeout_s)
            with self._client.stream("GET", url, timeout=timeout) as response:
                self._check(response)
                yield response
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise NetworkError(
                f"cannot reach {self._endpoint} to pull {self.label} ({_reason(error)}); "
                "check the connection, HTTPS_PROXY and HF_ENDPOINT"
            ) from None

    def _check(self, response: httpx.Response) -> None:
        if response.headers.get("X-Error-Code") == "GatedRepo":
            raise NotFoundError(
                f"{self.label} is gated; accept its terms at {self._endpoint}/{self._id} and set HF_TOKEN"
            )
        # The Hub answers 401 for a repository that does not exist, so as not to reveal the private ones.
        if response.status_code in (401, 403, 404):
            raise NotFoundError(f"model '{self.label}' not found; check the name, or set HF_TOKEN if it is private")
        if response.status_code != 200:
            status = f"{response.status_code} {response.reason_phrase}"
            raise NetworkError(f"cannot pull {self.label}: {self._endpoint} answered {status}; try again later")


def _reason(error: Exception) -> str:
    return "timed out" if isinstance(error, httpx.TimeoutException) else str(error) or type(error).__name__
