"""Fetches one file over several connections, and hashes it as it comes."""

import hashlib
import re
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import httpx

from ollama_native.errors import Error, NetworkError
from ollama_native.store.registry import throttle
from ollama_native.store.registry.crew import Crew, streams
from ollama_native.store.registry.partial import Partial, Span
from ollama_native.store.registry.session import Session, TransientError, origin, refusal

# Pieces are small and go out in order, so that the hash can follow close behind the streams.
PIECE_BYTES = 16 << 20

_THROTTLED_CHUNK_BYTES = 32 << 10
_CHECKPOINT_S = 0.5
_POLL_S = 0.05


class Source(Protocol):
    """A server of files."""

    session: Session

    def download_error(self, response: httpx.Response) -> Error:
        """What the server's own refusal of a file means."""


@dataclass(frozen=True)
class RemoteFile:
    name: str
    """For messages."""
    url: httpx.URL
    size: int
    oid: str
    """In lower-case hex: the SHA-256, or git's SHA-1."""

    @property
    def digest(self) -> str | None:
        return f"sha256:{self.oid}" if len(self.oid) == 64 else None


class Download:
    def __init__(self, source: Source, file: RemoteFile, partial: Partial) -> None:
        self._source = source
        self._file = file
        self._partial = partial
        self._rate = throttle.configured_rate()
        self._crew = Crew(source.session)
        self._url = file.url
        """Where the redirects last led."""
        self._pieces = deque(
            (offset, min(offset + PIECE_BYTES, end))
            for start, end in partial.gaps(0, file.size)
            for offset in range(start, end, PIECE_BYTES)
        )
        self._spare_streams = min(streams(), len(self._pieces)) - 1
        self._ranges_ignored = False
        self._hash = hashlib.sha256() if file.digest else hashlib.sha1(b"blob %d\0" % file.size, usedforsecurity=False)

    def run(self, report: Callable[[int], None]) -> str:
        """Fill the partial file, and return the hash of what it then holds. `report` is told the bytes so far."""
        report(self._partial.received)
        self._crew.start(self._fetch_pieces)
        self._crew.start(self._hash_in_order)
        self._crew.start(self._keep_record)
        try:
            self._crew.watch(lambda: report(self._partial.received))
        except TransientError as error:
            raise NetworkError(
                f"the download of {self._file.name} broke off ({error}); pull again to resume it"
            ) from None
        return self._hash.hexdigest()

    def _hash_in_order(self) -> None:
        while (block := self._partial.next_block(_POLL_S)) is not None:
            self._crew.pause()
            self._hash.update(block)

    def _keep_record(self) -> None:
        """Also spreads the wait for the disk over the transfer, rather than leave it all for the end."""
        saved, due = self._partial.received, time.monotonic() + _CHECKPOINT_S
        while not self._partial.complete.wait(_POLL_S):
            self._crew.pause()
            if time.monotonic() >= due and self._partial.received != saved:
                saved, due = self._partial.received, time.monotonic() + _CHECKPOINT_S
                self._partial.checkpoint()
        if self._file.size > PIECE_BYTES:
            self._partial.checkpoint()

    def _fetch_pieces(self) -> None:
        while not self._ranges_ignored:
            try:
                piece = self._pieces.popleft()
            except IndexError:
                return
            self._fill(piece)

    def _fill(self, piece: Span) -> None:
        def gaps() -> list[Span]:
            return self._partial.gaps(*((0, self._file.size) if self._ranges_ignored else piece))

        def attempt() -> None:
            while missing := gaps():
                self._fetch(*missing[0])

        self._crew.persist(attempt, lambda: sum(end - start for start, end in gaps()))

    def _fetch(self, start: int, end: int) -> None:
        url = self._url
        headers = {} if end - start == self._file.size else {"Range": f"bytes={start}-{end - 1}"}
        try:
            with self._source.session.stream(url, headers) as response:
                offset = self._first_offset(response, start)
                self._url = response.url
                self._branch_out(response)
                self._receive(response, offset)
        except Error as error:
            # The address that a redirect gave is signed, and expires.
            self._url = self._file.url
            if url != self._file.url and not isinstance(error, TransientError):
                raise TransientError(str(error)) from None
            raise
        if self._partial.gaps(start, start + 1):
            raise TransientError("the reply ended early")

    def _first_offset(self, response: httpx.Response, wanted: int) -> int:
        server, size = origin(response.url), self._file.size
        if response.status_code == 200:
            first = "0"
            total = None if "Content-Encoding" in response.headers else response.headers.get("Content-Length")
        elif response.status_code == 206:
            stated = re.fullmatch(r"bytes (\d{1,20})-\d+/(?:(\d+)|\*)", response.headers.get("Content-Range", ""))
            if not stated or int(stated[1]) > wanted:
                raise NetworkError(f"{server} sent another range of {self._file.name} than was asked for")
            first, total = stated.groups()
        elif self._source.session.owns(response.url):
            raise self._source.download_error(response)
        else:
            raise refusal(response, f"{server} answered {response.status_code} for {self._file.name}")
        if total not in (None, str(size)):
            raise NetworkError(f"{self._file.name} should have {size} bytes, but {server} has {total:.20}")
        return int(first)

    def _branch_out(self, response: httpx.Response) -> None:
        """More streams start only once the server is known to honour ranges, or each would get the whole file."""
        spare, self._spare_streams = self._spare_streams, 0
        if response.status_code == 200:
            self._ranges_ignored = True
            return
        for _ in range(spare):
            self._crew.start(self._fetch_pieces)

    def _receive(self, response: httpx.Response, offset: int) -> None:
        for chunk in response.iter_bytes(_THROTTLED_CHUNK_BYTES if self._rate else None):
            self._partial.write(offset, chunk)
            offset += len(chunk)
            if offset > self._file.size:
                return
            self._crew.pause(self._rate and throttle.SHARED.delay_s(len(chunk), self._rate))
