"""Lists the files of a Hugging Face repository, and says where each can be had.

huggingface_hub supplies the user's token and cache folder. The transfer is ours: that library's own would keep a
second copy of every model, retry an unreachable host for a long time, and draw its own progress bars.
"""

import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
import huggingface_hub
from huggingface_hub import constants

from ollama_native import settings
from ollama_native.errors import Error, NetworkError, NotFoundError
from ollama_native.store.names import Name
from ollama_native.store.registry.download import RemoteFile
from ollama_native.store.registry.session import Reply, Session, origin, refusal

_ANSWER_TIMEOUT_S = 10
_STALL_TIMEOUT_S = 60


class Repository:
    def __init__(self, owner: str, name: str) -> None:
        self.label = f"hf.co/{owner}/{name}"
        self._id = f"{owner}/{name}"
        if settings.flag("HF_HUB_OFFLINE"):
            raise NetworkError(f"cannot pull {self.label} while HF_HUB_OFFLINE is set")
        token = huggingface_hub.get_token()
        if token and not (token.isascii() and token.isprintable()):
            raise NetworkError("the Hugging Face token has characters that no token has; check HF_TOKEN")
        try:
            self.session = Session(
                settings.text("HF_ENDPOINT") or "https://huggingface.co",
                stall_s=settings.count("HF_HUB_DOWNLOAD_TIMEOUT", _STALL_TIMEOUT_S),
            )
        except ValueError as error:
            raise NetworkError(f"cannot pull {self.label}: HF_ENDPOINT is {error}") from None
        self._has_token = bool(token)
        self.session.authorization = self.session.authorization or (f"Bearer {token}" if token else None)
        self._endpoint = origin(self.session.base)

    def close(self) -> None:
        self.session.close()

    def is_named(self, name: Name) -> bool:
        """With any tag."""
        return name.on_hub and f"{name.namespace}/{name.model}".lower() == self._id.lower()

    def files(self) -> dict[str, RemoteFile]:
        files: dict[str, RemoteFile] = {}
        query, asked = "recursive=true", set()
        foreign = NetworkError(f"{self._endpoint} did not answer as the Hugging Face Hub does")
        while query:
            if query in asked:
                raise foreign
            asked.add(query)
            reply = self._list(query)
            try:
                page = [self._file(entry) for entry in json.loads(reply.body) if entry["type"] == "file"]
            except (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError, httpx.InvalidURL):
                raise foreign from None
            files |= {file.name: file for file in page}
            # A mirror passes on links to the Hub itself, so only the cursor is taken from them.
            query = reply.head.links.get("next", {}).get("url", "").partition("?")[2]
        return files

    def cached(self, file: RemoteFile) -> Path | None:
        """The file in the user's Hugging Face cache, if this very version is there."""
        path = Path(constants.HF_HUB_CACHE, f"models--{self._id.replace('/', '--')}", "blobs", file.oid)
        return path if os.path.isfile(path) and path.stat().st_size == file.size else None

    def download_error(self, response: httpx.Response) -> Error:
        if response.headers.get("X-Error-Code") == "GatedRepo":
            return self._gated()
        # The Hub answers 401 for a repository that does not exist, so as not to reveal the private ones.
        if response.status_code in (401, 403, 404):
            return NotFoundError(f"model '{self.label}' not found; check the name, or set HF_TOKEN if it is private")
        status = f"{response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}"
        return refusal(response, f"cannot pull {self.label}: {self._endpoint} answered {status}; try again later")

    def _gated(self) -> Error:
        if self._has_token:
            advice = "with the account of your token (HF_TOKEN), and see that the token may read gated repositories"
        else:
            advice = f"and set HF_TOKEN to a token from {self._endpoint}/settings/tokens, or run `hf auth login`"
        return NotFoundError(f"{self.label} is gated; accept its terms at {self._endpoint}/{self._id} {advice}")

    def _list(self, query: str) -> Reply:
        try:
            url = self.session.url(f"/api/models/{self._id}/tree/main?{query}")
            reply = self.session.request("GET", url, timeout_s=_ANSWER_TIMEOUT_S)
        except (NetworkError, httpx.InvalidURL) as error:
            raise NetworkError(
                f"cannot reach {self._endpoint} to pull {self.label} ({error}); "
                "check the connection, HTTPS_PROXY and HF_ENDPOINT"
            ) from None
        if reply.status != 200:
            raise self.download_error(reply.head)
        return reply

    def _file(self, entry: dict[str, Any]) -> RemoteFile:
        name, size, oid = str(entry["path"]), int(entry["size"]), (entry.get("lfs") or entry)["oid"]
        # The Hub lists a gated repository for anyone, but with stars for its hashes.
        if set(oid) == {"*"}:
            raise self._gated()
        # The hash becomes a file name.
        if size < 0 or not re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", oid):
            raise ValueError(name)
        return RemoteFile(name, self.session.url(f"/{self._id}/resolve/main/{quote(name)}"), size, oid)
