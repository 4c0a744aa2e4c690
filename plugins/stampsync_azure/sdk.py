"""Azure's SDK, which finds credentials, retries and goes through proxies."""

import contextlib
from collections.abc import Iterator
from typing import Any

from azure.core.exceptions import AzureError
from azure.core.pipeline.transport import RequestsTransport
from azure.core.rest import HttpRequest
from azure.storage.blob import ContainerClient, ExponentialRetry
from requests.utils import get_environ_proxies

from stampsync.plugin import Unreachable, needs_extra, redact
from stampsync.plugin.http import Reply
from stampsync_azure.errors import Refusal
from stampsync_azure.options import Options
from stampsync_azure.shortcut import Access, Request, ca_bundle, key_signer

_DOWNLOAD_BYTES = 8 << 20


class Sdk:
    def __init__(self, container: str, cloud: str, options: Options, timeout: float) -> None:
        # Left to itself, requests searches the environment for proxies on every call: a quarter of its CPU time.
        transport = RequestsTransport(
            use_env_settings=False,
            connection_verify=ca_bundle() or True,
            connection_timeout=min(timeout, 10),
            read_timeout=timeout,
            connection_data_block_size=1 << 20,
        )
        self._container, self.client = container, _client(container, cloud, options, transport)
        transport.open()
        assert transport.session
        self._proxies = transport.session.proxies = get_environ_proxies(self.client.url)

    def access(self) -> Access | None:
        """Give None behind a proxy."""
        url, credential = self.client.url, self.client.credential
        if self._proxies:
            return None
        if not hasattr(credential, "get_token"):
            return Access(url, credential and key_signer(credential.account_name, credential.account_key))
        from azure.identity import get_bearer_token_provider

        get_token = get_bearer_token_provider(credential, "https://storage.azure.com/.default")

        def bearer(*_: object) -> str:
            with self._explained():
                return f"Bearer {get_token()}"

        return Access(url, bearer)

    def send(self, request: Request) -> Reply:
        """The pipeline is private. Through the public methods, each request would have to be written a second time."""
        sent = HttpRequest(request.method, request.url(self.client.url), headers=request.headers, content=request.body)
        with self._explained():
            return _reply(self.client._pipeline.run(sent, stream=False).http_response)

    def download(self, key: str, span: range | None) -> tuple[str, Iterator[bytes]]:
        """Give the ETag, to which the SDK ties each later range, and the bytes."""
        start, length = (span.start, len(span)) if span else (None, None)
        with self._explained():  # By default it would unpack a gzipped blob.
            download = self.client.download_blob(key, start, length, decompress=False)

        def chunks() -> Iterator[bytes]:
            with self._explained():
                yield from download.chunks()

        return download.properties.etag, chunks()

    def close(self) -> None:
        self.client.close()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except AzureError as error:
            if (response := getattr(error, "response", None)) and "x-ms-error-code" in response.headers:
                raise Refusal(_reply(response)) from None
            reason = str(error.message).partition("\n")[0]
            raise Unreachable(redact(f"az://{self._container}: {reason}")) from None


def _reply(response: Any) -> Reply:
    headers = {name.lower(): value for name, value in response.headers.items()}
    return Reply(response.status_code, headers, [response.body()])


def _client(container: str, cloud: str, options: Options, transport: RequestsTransport) -> ContainerClient:
    tuning: dict[str, Any] = {
        "transport": transport,
        # The SDK would wait 15 s before its first retry.
        "retry_policy": ExponentialRetry(0, increment_base=2, retry_total=options.retries, random_jitter_range=1),
        "max_single_get_size": _DOWNLOAD_BYTES,
        "max_chunk_get_size": _DOWNLOAD_BYTES,
    }
    if options.connection_string:
        return ContainerClient.from_connection_string(options.connection_string, container, **tuning)
    if not (options.endpoint_url or options.account):
        raise Unreachable(
            f"az://{container}: no storage account is named; set AZURE_STORAGE_CONNECTION_STRING, "
            "AZURE_STORAGE_ACCOUNT, or the feed's option 'account'"
        )
    endpoint = options.endpoint_url or f"https://{options.account}.blob.{cloud}"
    return ContainerClient(endpoint, container, _credential(options), **tuning)


def _credential(options: Options) -> Any:
    if options.account_key and options.account:
        return {"account_name": options.account, "account_key": options.account_key}
    if secret := options.account_key or options.sas_token:
        return secret
    with needs_extra("azure"):
        from azure.identity import DefaultAzureCredential
    return DefaultAzureCredential()
