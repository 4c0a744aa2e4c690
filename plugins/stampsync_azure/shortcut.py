"""Requests about one blob, signed by the SDK and sent with urllib3, at a third of the SDK's CPU time.

It takes only the happy path. After any surprise the caller asks the SDK, which retries and explains.
"""

import contextlib
from collections.abc import Callable, Mapping
from email.utils import formatdate
from urllib.parse import quote

import urllib3
from azure.core.pipeline import PipelineContext, PipelineRequest
from azure.core.pipeline.transport import HttpRequest
from azure.storage.blob import ContainerClient
from requests.utils import get_environ_proxies


class Shortcut:
    def __init__(self, client: ContainerClient, timeout: urllib3.Timeout, ca_bundle: str) -> None:
        url = urllib3.util.parse_url(client.url)
        self._path, self._sas = url.path, f"?{url.query}" if url.query else ""
        self._version, self._sign = client.api_version, _signer(client)
        self._direct = not get_environ_proxies(client.url)
        self._pool = urllib3.PoolManager(timeout=timeout, maxsize=64, ca_certs=ca_bundle).connection_from_url(url.url)

    def send(
        self, method: str, key: str, headers: Mapping[str, str] = {}, body: bytes = b""
    ) -> urllib3.BaseHTTPResponse | None:
        """Give the reply, with its body unread, if the request succeeded."""
        if not self._direct:
            return None
        common = {"x-ms-version": self._version, "x-ms-date": formatdate(usegmt=True), "Content-Length": str(len(body))}
        request = HttpRequest(method, f"{self._path}/{quote(key, safe='/~')}{self._sas}", {**common, **headers})
        self._sign(request)
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            reply = self._pool.urlopen(
                method,
                request.url,
                body or None,
                dict(request.headers),
                retries=False,
                redirect=False,
                preload_content=False,
                decode_content=False,
            )
            if reply.status in (200, 201, 202):
                return reply
            reply.drain_conn()
        return None

    def done(self, method: str, key: str, headers: Mapping[str, str], body: bytes = b"") -> bool:
        if reply := self.send(method, key, headers, body):
            reply.drain_conn()
        return reply is not None

    def close(self) -> None:
        self._pool.close()


def _signer(client: ContainerClient) -> Callable[[HttpRequest], object]:
    credential = client.credential
    if hasattr(credential, "get_token"):
        from azure.identity import get_bearer_token_provider

        token = get_bearer_token_provider(credential, "https://storage.azure.com/.default")
        return lambda request: request.headers.update(Authorization=f"Bearer {token()}")
    if credential:
        return lambda request: credential.on_request(PipelineRequest(request, PipelineContext(None)))
    return lambda request: None  # A SAS token is in the URL.
