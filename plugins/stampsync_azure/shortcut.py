"""The Blob service's requests, sent by libcurl.

It takes only a success, or a refusal that no retry would change. After any surprise the caller asks the SDK.
"""

import base64
import hmac
import os
from collections.abc import Callable, Mapping
from email.utils import formatdate
from typing import NamedTuple
from urllib.parse import urlsplit

from stampsync.plugin.http import Http, Reply, address

_FINAL = (400, 404, 409, 412)
_SIGNED = ("content-length", "content-md5", "content-type", "date", "if-modified-since", "if-match", "if-none-match")


class Request(NamedTuple):
    method: str
    key: str
    query: Mapping[str, str]
    headers: dict[str, str]
    """By lower-case name."""
    body: bytes | None

    def url(self, container_url: str) -> str:
        base, _, sas_token = container_url.partition("?")
        url = address(base, self.key, self.query)
        return f"{url}{'&' if self.query else '?'}{sas_token}" if sas_token else url


Signer = Callable[[Request, str], str]
"""From a request and its URL to its `Authorization`."""


class Access(NamedTuple):
    url: str
    """The container's, with any SAS token."""
    signer: Signer | None


class Shortcut:
    def __init__(self, access: Access | None, timeout: float) -> None:
        self._access, self._http = access, Http(timeout, ca_bundle())

    def send(self, request: Request) -> Reply | None:
        """Give None if the SDK must be asked."""
        if not self._access:
            return None
        url, headers = request.url(self._access.url), request.headers | {"x-ms-date": formatdate(usegmt=True)}
        if self._access.signer:
            headers["authorization"] = self._access.signer(request._replace(headers=headers), url)
        reply = self._http.send(request.method, url, headers, request.body)
        return reply if reply.succeeded or (reply.status in _FINAL and "x-ms-error-code" in reply.headers) else None

    def close(self) -> None:
        self._http.close()


def ca_bundle() -> str | None:
    return os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")


def key_signer(account: str, key: str) -> Signer:
    """Sign as the SDK does, for the headers that are sent here. Raise `ValueError` if the key is not base64."""
    secret = base64.b64decode(key)

    def sign(request: Request, url: str) -> str:
        headers = request.headers | {"content-length": str(len(request.body or b"") or "")}
        lines = [request.method, "", "", *(headers.get(name, "") for name in _SIGNED), "", ""]
        lines += [f"{name}:{value}" for name, value in sorted(headers.items()) if name.startswith("x-ms-")]
        lines += [f"/{account}{urlsplit(url).path}", *map(":".join, sorted(request.query.items()))]
        signature = hmac.digest(secret, "\n".join(lines).encode(), "sha256")
        return f"SharedKey {account}:{base64.b64encode(signature).decode()}"

    return sign
