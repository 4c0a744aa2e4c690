"""Single HTTP requests through libcurl, for plugins whose SDK spends several times the CPU on each.

Nothing is retried, followed or explained here: after any surprise, the plugin asks its SDK.
"""

import functools
import math
import os
import sys
from collections.abc import Mapping
from urllib.parse import quote

import pycurl
from msgspec import Struct

from stampsync.plugin.buckets.contract import PART_BYTES
from stampsync.plugin.curl_thread import CurlThread

_CHUNK_PIECES = 64
"""libcurl hands over at most 16 KiB at a time, so this many make a chunk of about a MiB."""
_NOT_BY_DEFAULT = {"accept": "", "content-type": "", "expect": ""}


class Reply(Struct):
    status: int
    """0 if no whole reply came, or if it is too long to hold in memory."""
    headers: Mapping[str, str] = {}
    """By lower-case name."""
    chunks: list[bytes] = []

    @property
    def succeeded(self) -> bool:
        return 200 <= self.status < 300

    @property
    def body(self) -> bytes:
        return b"".join(self.chunks)


class Http:
    """Threads share it."""

    def __init__(self, timeout: float, ca_bundle: str | None) -> None:
        self._options: dict[int, object] = {
            pycurl.CONNECTTIMEOUT_MS: math.ceil(min(timeout, 10) * 1000),
            pycurl.LOW_SPEED_LIMIT: 1,
            pycurl.LOW_SPEED_TIME: math.ceil(timeout),
            pycurl.BUFFERSIZE: 1 << 18,
            pycurl.UPLOAD_BUFFERSIZE: 1 << 18,
            pycurl.CAPATH: None,  # With one, libcurl would load the authorities again for each connection.
            pycurl.NOSIGNAL: True,  # Timeouts by SIGALRM crash threads.
            pycurl.PROXY: "",  # libcurl reads the proxy variables by other rules than the SDKs do.
        }
        self._ca_bundle, self._thread = ca_bundle, CurlThread()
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
            **({} if url.startswith("http:") else {pycurl.CAINFO: self._ca_bundle or _public_authorities()}),
        }
        curl = self._borrow()
        try:
            for option, value in {**self._options, **request, **options}.items():
                curl.setopt(option, value)
            if not self._thread.perform(curl):
                return Reply(0)
        except (pycurl.error, OSError, UnicodeError):
            return Reply(0)
        status = curl.getinfo(pycurl.RESPONSE_CODE)
        curl.reset()
        self._idle.append(curl)
        fields = (line.decode("latin-1").partition(":") for line in lines)
        chunks = [b"".join(pieces[start : start + _CHUNK_PIECES]) for start in range(0, len(pieces), _CHUNK_PIECES)]
        return Reply(status, {name.lower(): value.strip() for name, _, value in fields}, chunks)

    def close(self) -> None:
        self._thread.close()

    def _borrow(self) -> pycurl.Curl:
        try:
            return self._idle.pop()
        except IndexError:
            return pycurl.Curl()


def address(base: str, key: str, query: Mapping[str, object]) -> str:
    """Spell a request's URL in the one way that signatures have it."""
    url = f"{base}/{quote(key, safe='/~')}" if key else base
    fields = [f"{name}={quote(str(value), safe='~')}" for name, value in sorted(query.items())]
    return f"{url}?{'&'.join(fields)}" if fields else url


def may_have_proxy() -> bool:
    """If so, only the SDK can tell whether it applies. macOS keeps proxies in its own settings too."""
    return sys.platform == "darwin" or any(name.lower().endswith("_proxy") for name in os.environ)


@functools.cache
def _public_authorities() -> str:
    import certifi

    return certifi.where()
