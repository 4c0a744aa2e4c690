"""Single HTTP requests through libcurl, for plugins whose SDK spends several times the CPU on each.

Nothing is retried, followed or explained here: after any surprise, the plugin asks its SDK.
"""

import math
from collections.abc import Mapping

import pycurl
from msgspec import Struct

from stampsync.plugin.buckets.contract import PART_BYTES

_CHUNK_PIECES = 64
"""libcurl hands over at most 16 KiB at a time, so this many make a chunk of about a MiB."""
_NOT_BY_DEFAULT = {"Accept": "", "Content-Type": "", "Expect": ""}


class Reply(Struct):
    status: int
    """0 if no whole reply came, or if it is too long to hold in memory."""
    headers: Mapping[str, str] = {}
    """By lower-case name."""
    chunks: list[bytes] = []

    @property
    def succeeded(self) -> bool:
        return 200 <= self.status < 300


class Http:
    """Threads share it. Each request borrows a handle, and so that handle's connection."""

    def __init__(self, connect_timeout: float, timeout: float, ca_bundle: str) -> None:
        self._options: dict[int, object] = {
            pycurl.CAINFO: ca_bundle,
            pycurl.CONNECTTIMEOUT_MS: math.ceil(connect_timeout * 1000),
            pycurl.LOW_SPEED_LIMIT: 1,
            pycurl.LOW_SPEED_TIME: math.ceil(timeout),
            pycurl.BUFFERSIZE: 1 << 18,
            pycurl.NOSIGNAL: True,  # Timeouts by SIGALRM crash threads.
            pycurl.PROXY: "",  # libcurl reads the proxy variables by other rules than the SDKs do.
        }
        self._idle: list[pycurl.Curl] = []

    def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        options: Mapping[int, object] = {},
    ) -> Reply:
        lines: list[bytes] = []
        pieces: list[bytes] = []
        request = {
            pycurl.URL: url,
            pycurl.CUSTOMREQUEST: method,
            pycurl.HTTPHEADER: [f"{name}: {value}" for name, value in {**_NOT_BY_DEFAULT, **headers}.items()],
            pycurl.HEADERFUNCTION: lines.append,
            pycurl.WRITEFUNCTION: pieces.append,
            **({pycurl.NOBODY: True} if method == "HEAD" else {pycurl.MAXFILESIZE: PART_BYTES}),
            **({} if body is None else {pycurl.POSTFIELDS: body}),
        }
        curl = self._borrow()
        try:
            for option, value in {**self._options, **request, **options}.items():
                curl.setopt(option, value)
            curl.perform()
            status = curl.getinfo(pycurl.RESPONSE_CODE)
        except (pycurl.error, UnicodeError):
            return Reply(0)
        finally:
            curl.reset()
            self._idle.append(curl)
        fields = (line.decode("latin-1").partition(":") for line in lines)
        chunks = [b"".join(pieces[start : start + _CHUNK_PIECES]) for start in range(0, len(pieces), _CHUNK_PIECES)]
        return Reply(status, {name.lower(): value.strip() for name, _, value in fields}, chunks)

    def close(self) -> None:
        self._idle.clear()

    def _borrow(self) -> pycurl.Curl:
        try:
            return self._idle.pop()
        except IndexError:
            return pycurl.Curl()
