"""Each request tries the shortcut, and then the SDK, which is loaded only once it is needed."""

import re
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING
from urllib.parse import quote

from stampsync.plugin import Unreachable, redact
from stampsync.plugin.http import Reply, may_have_proxy
from stampsync_azure.errors import Refusal
from stampsync_azure.options import Options, keyed_fields
from stampsync_azure.shortcut import Access, Request, Shortcut, key_signer

if TYPE_CHECKING:
    from stampsync_azure.sdk import Sdk

_PLAIN_ENDPOINT = re.compile(r"https?://([\w.:-]+/?|[\d.:]+/\w+/?)")
"""A host, or an emulator's address and account. The SDK has rules of its own for other paths."""
_VERSION = {"x-ms-version": "2025-01-05"}


class Client:
    """Its methods raise `Refusal` or `Unreachable`."""

    def __init__(self, container: str, cloud: str, options: Options, timeout: float) -> None:
        self._container, self._cloud, self._options, self._timeout = container, cloud, options, timeout
        self._lock = threading.RLock()
        self._shortcut: Shortcut | None = None
        self._sdk: Sdk | None = None

    def ask(
        self, method: str, key: str, query: Mapping[str, str], headers: Mapping[str, str], body: bytes | None
    ) -> Reply:
        request = Request(method, key, query, {**_VERSION, **headers}, body)
        return _accepted(self._quick().send(request) or self.sdk().send(request))

    def download(self, key: str, span: range | None) -> tuple[str, Iterator[bytes]]:
        """Give a blob's ETag and its bytes. The SDK streams what is too long for the shortcut."""
        wanted = {"x-ms-range": f"bytes={span[0]}-{span[-1]}"} if span else {}
        if reply := self._quick().send(Request("GET", key, {}, _VERSION | wanted, None)):
            return _accepted(reply).headers["etag"], iter(reply.chunks)
        return self.sdk().download(key, span)

    def close(self) -> None:
        with self._lock:
            for client in (self._shortcut, self._sdk):
                if client:
                    client.close()
            self._shortcut = self._sdk = None

    def sdk(self) -> "Sdk":
        with self._lock:
            from stampsync_azure.sdk import Sdk

            try:
                self._sdk = self._sdk or Sdk(self._container, self._cloud, self._options, self._timeout)
            except ValueError as error:
                raise Unreachable(redact(f"az://{self._container}: {error}")) from None
            return self._sdk

    def _quick(self) -> Shortcut:
        with self._lock:
            if not self._shortcut:
                try:
                    access = plain_access(self._container, self._cloud, self._options) or self.sdk().access()
                except ValueError:
                    raise Unreachable(f"az://{self._container}: the account key is not base64") from None
                self._shortcut = Shortcut(access, self._timeout)
            return self._shortcut


def plain_access(container: str, cloud: str, options: Options) -> Access | None:
    """Give what the SDK would find, if an account's key or a SAS token is spelt out."""
    account, key, token, endpoint = options.account, options.account_key, options.sas_token, options.endpoint_url
    scheme = "https"
    if options.connection_string:
        if not (fields := keyed_fields(options.connection_string)):
            return None
        account, key, endpoint = fields["ACCOUNTNAME"], fields["ACCOUNTKEY"], fields.get("BLOBENDPOINT")
        cloud = fields.get("ENDPOINTSUFFIX", "core.windows.net")
        scheme = fields.get("DEFAULTENDPOINTSPROTOCOL", scheme) if "ENDPOINTSUFFIX" in fields else scheme
    endpoint = endpoint or (f"{scheme}://{account}.blob.{cloud}" if account else "")
    if may_have_proxy() or not _PLAIN_ENDPOINT.fullmatch(endpoint):
        return None
    url = f"{endpoint.rstrip('/')}/{quote(container)}"
    if key:
        return Access(url, key_signer(account, key)) if account else None
    return Access(f"{url}?{token.lstrip('?')}", None) if token else None


def _accepted(reply: Reply) -> Reply:
    if not reply.succeeded:
        raise Refusal(reply)
    return reply
