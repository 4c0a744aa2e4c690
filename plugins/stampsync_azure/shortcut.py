"""Requests about one blob, or one page of a listing, signed by the SDK and sent by libcurl.

It takes only the happy path. After any surprise the caller asks the SDK, which retries and explains.
"""

from collections.abc import Callable, Mapping
from email.utils import formatdate
from urllib.parse import quote, urlencode

from azure.core.pipeline import PipelineContext, PipelineRequest
from azure.core.pipeline.transport import HttpRequest
from azure.storage.blob import ContainerClient
from requests.utils import get_environ_proxies

from stampsync.plugin.http import Http, Reply


class Shortcut:
    def __init__(self, client: ContainerClient, http: Http) -> None:
        self._base, _, self._sas = client.url.partition("?")
        self._version, self._sign = client.api_version, _signer(client)
        self._direct, self._http = not get_environ_proxies(client.url), http

    def send(self, method: str, key: str, headers: Mapping[str, str] = {}, body: bytes | None = None) -> Reply | None:
        """Give the reply, if the request succeeded."""
        return self._send(method, f"{self._base}/{quote(key, safe='/~')}", "", headers, body)

    def list(self, **query: str | int | None) -> Reply | None:
        given = urlencode({name: value for name, value in query.items() if value}, quote_via=quote)
        return self._send("GET", self._base, f"restype=container&comp=list&{given}", {}, None)

    def close(self) -> None:
        self._http.close()

    def _send(self, method: str, url: str, query: str, headers: Mapping[str, str], body: bytes | None) -> Reply | None:
        if not self._direct:
            return None
        query = "&".join(filter(None, [query, self._sas]))
        common = {"x-ms-version": self._version, "x-ms-date": formatdate(usegmt=True)}
        request = HttpRequest(method, f"{url}?{query}" if query else url, {**common, **headers})
        request.headers["Content-Length"] = str(len(body or b""))
        self._sign(request)
        reply = self._http.send(method, request.url, request.headers, body)
        return reply if reply.succeeded else None


def _signer(client: ContainerClient) -> Callable[[HttpRequest], object]:
    credential = client.credential
    if hasattr(credential, "get_token"):
        from azure.identity import get_bearer_token_provider

        token = get_bearer_token_provider(credential, "https://storage.azure.com/.default")
        return lambda request: request.headers.update(Authorization=f"Bearer {token()}")
    if credential:
        return lambda request: credential.on_request(PipelineRequest(request, PipelineContext(None)))
    return lambda request: None  # A SAS token is in the URL.
