"""From a URL, a feed's options and the environment to a container client."""

import os
import re
from functools import partial
from typing import Annotated, Any

from azure.core.pipeline.transport import RequestsTransport
from azure.storage.blob import ContainerClient, ExponentialRetry
from msgspec import Meta, Struct
from requests.utils import DEFAULT_CA_BUNDLE_PATH, get_environ_proxies

from stampsync.plugin import BucketStore, ConfigError, Settings, Unreachable, needs_extra, parse_timeout
from stampsync.plugin.http import Http
from stampsync_azure.container import Container
from stampsync_azure.shortcut import Shortcut

_URL = re.compile(
    r"\w+://(?P<container>[$a-z0-9-]+)(@(?P<account>[a-z0-9]+)(\.(dfs|blob)\.(?P<cloud>[\w.-]+))?)?(/(?P<root>[^?]*))?"
)
_DOWNLOAD_BYTES = 8 << 20


class Options(Struct):
    connection_string: str | None = None
    account: str | None = None
    account_key: str | None = None
    sas_token: str | None = None
    endpoint_url: str | None = None
    delete_snapshots: bool = False
    timeout: str | float = "60s"
    retries: Annotated[int, Meta(ge=0, le=20)] = 3
    trust_server: bool = False


def open_store(url: str, settings: Settings) -> BucketStore:
    options, url = settings.read(Options), url.rstrip("/")
    if not (parts := _URL.fullmatch(url)):
        raise ConfigError(
            "an Azure URL has the form az://container/path or abfss://container@account.dfs.core.windows.net/path, "
            "with the container in lower case; credentials go in the feed's options"
        )
    options.account = parts["account"] or options.account
    if options.connection_string and options.account not in (None, _account_of(options.connection_string)):
        raise ConfigError(f"connection_string: it is not for the account '{options.account}'")
    timeout = parse_timeout(options.timeout)
    _fill_from_environment(options)
    connect = partial(_connect, parts["container"], parts["cloud"] or "core.windows.net", options, timeout)
    container = Container(parts["container"], connect, options.delete_snapshots)
    store = BucketStore(url, container, parts["root"] or "", options.trust_server)
    if account := _account_in_use(options):
        store.canonical = f"az://{account}/{parts['container']}/{store.prefix}"
    return store


def _fill_from_environment(options: Options) -> None:
    """Take credentials from the environment, unless the feed has its own or names another account."""
    account = os.environ.get("AZURE_STORAGE_ACCOUNT") or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME")
    shared = os.environ.get("AZURE_STORAGE_CONNECTION_STRING")
    if not (options.connection_string or options.account_key or options.sas_token or options.endpoint_url):
        if shared and options.account in (None, _account_of(shared)):
            options.connection_string = shared
        elif options.account in (None, account):
            options.account_key = os.environ.get("AZURE_STORAGE_KEY")
            options.sas_token = os.environ.get("AZURE_STORAGE_SAS_TOKEN")
    options.account = options.account or account


def _account_in_use(options: Options) -> str | None:
    if options.connection_string:
        return _account_of(options.connection_string)
    return options.account or _account_of(f"BlobEndpoint={options.endpoint_url}")


def _account_of(connection_string: str) -> str | None:
    try:
        return ContainerClient.from_connection_string(connection_string, "any").account_name
    except ValueError:
        return None


def _connect(container: str, cloud: str, options: Options, timeout: float) -> tuple[ContainerClient, Shortcut]:
    ca_bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or DEFAULT_CA_BUNDLE_PATH
    # Left to itself, requests searches the environment for proxies on every call: a quarter of its CPU time.
    transport = RequestsTransport(
        use_env_settings=False,
        connection_verify=ca_bundle,
        connection_timeout=min(timeout, 10),
        read_timeout=timeout,
        connection_data_block_size=1 << 20,
    )
    client = _client(container, cloud, options, transport)
    transport.open()
    assert transport.session
    transport.session.proxies = get_environ_proxies(client.url)
    return client, Shortcut(client, Http(min(timeout, 10), timeout, ca_bundle))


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
