"""What a feed, or else the environment, says of an Azure place."""

import os
from typing import Annotated

from msgspec import Meta, Struct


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


def fill_from_environment(options: Options) -> None:
    """Take credentials from the environment, unless the feed has its own or names another account."""
    account = os.environ.get("AZURE_STORAGE_ACCOUNT") or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME")
    shared = os.environ.get("AZURE_STORAGE_CONNECTION_STRING")
    if not (options.connection_string or options.account_key or options.sas_token or options.endpoint_url):
        if shared and options.account in (None, account_of(shared)):
            options.connection_string = shared
        elif options.account in (None, account):
            options.account_key = os.environ.get("AZURE_STORAGE_KEY")
            options.sas_token = os.environ.get("AZURE_STORAGE_SAS_TOKEN")
    options.account = options.account or account


def account_in_use(options: Options) -> str | None:
    if options.connection_string:
        return account_of(options.connection_string)
    return options.account or account_of(f"BlobEndpoint={options.endpoint_url}")


def account_of(connection_string: str) -> str | None:
    if fields := keyed_fields(connection_string):
        return fields["ACCOUNTNAME"]
    from azure.storage.blob import ContainerClient

    try:
        return ContainerClient.from_connection_string(connection_string, "any").account_name
    except ValueError:
        return None


def keyed_fields(connection_string: str) -> dict[str, str] | None:
    """Read the usual form of connection string, which has an account and its key. The SDK reads the others."""
    pairs = [field.partition("=") for field in connection_string.rstrip(";").split(";")]
    fields = {name.upper(): value for name, _, value in pairs}
    is_usual = {"ACCOUNTNAME", "ACCOUNTKEY"} <= fields.keys() and "USEDEVELOPMENTSTORAGE" not in fields
    return fields if is_usual and all(equals for _, equals, _ in pairs) else None
