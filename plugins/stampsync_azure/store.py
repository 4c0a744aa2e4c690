"""From a URL and a feed's options to a store."""

import re

import azure.storage  # noqa: F401  This finds out that the extra is missing, and loads nothing.

from stampsync.plugin import BucketStore, ConfigError, Settings, parse_timeout
from stampsync_azure.client import Client
from stampsync_azure.container import Container
from stampsync_azure.options import Options, account_in_use, account_of, fill_from_environment

_URL = re.compile(
    r"\w+://(?P<container>[$a-z0-9-]+)(@(?P<account>[a-z0-9]+)(\.(dfs|blob)\.(?P<cloud>[\w.-]+))?)?(/(?P<root>[^?]*))?"
)


def open_store(url: str, settings: Settings) -> BucketStore:
    options, url = settings.read(Options), url.rstrip("/")
    if not (parts := _URL.fullmatch(url)):
        raise ConfigError(
            "an Azure URL has the form az://container/path or abfss://container@account.dfs.core.windows.net/path, "
            "with the container in lower case; credentials go in the feed's options"
        )
    options.account = parts["account"] or options.account
    if options.connection_string and options.account not in (None, account_of(options.connection_string)):
        raise ConfigError(f"connection_string: it is not for the account '{options.account}'")
    timeout = parse_timeout(options.timeout)
    fill_from_environment(options)
    client = Client(parts["container"], parts["cloud"] or "core.windows.net", options, timeout)
    container = Container(parts["container"], client, options.delete_snapshots)
    store = BucketStore(url, container, parts["root"] or "", options.trust_server)
    if account := account_in_use(options):
        store.canonical = f"az://{account}/{parts['container']}/{store.prefix}"
    return store
