"""URLs and options. Making a store does no I/O, so these need no server."""

import re
import subprocess
import sys

import pytest

from stampsync.plugin import ConfigError, Unreachable, redact
from stampsync.plugin.text import url_part


@pytest.mark.parametrize(
    ("url", "location"),
    [
        ("s3://bucket/", "s3://bucket"),
        ("s3://bucket/a b/#1%20/", "s3://bucket/a b/#1%20"),
        ("az://landing/sales/", "az://landing/sales"),
        ("abfss://raw@lake.dfs.core.windows.net/x", "abfss://raw@lake.dfs.core.windows.net/x"),
        ("sftp://me:hunter2@127.0.0.1:2222/in/", "sftp://me@127.0.0.1:2222/in"),
        ("sftp://me@corp.example:hun@ter2@[::1]/", "sftp://me@corp.example@[::1]/"),
        ("sftp://drop", "sftp://drop/~"),
    ],
)
def test_the_location_is_tidy_and_holds_no_password(open_store, url, location):
    assert open_store(url).location == location


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("s3://key:hunter2@bucket/x", {}, "s3://bucket/path"),
        ("s3://", {}, "s3://bucket/path"),
        ("s3://bucket/a/../b", {}, "cannot be used"),
        ("s3://bucket", {"endpoint": "x"}, "did you mean 'endpoint_url'"),
        ("s3://bucket", {"secret_access_key": "hunter2"}, "together"),
        ("s3://bucket", {"retries": -1}, "retries"),
        ("s3://bucket", {"timeout": 0}, "timeout"),
        ("az://landing/x?sig=hunter2", {}, "az://container/path"),
        ("az://landing", {"timeout": "soon"}, "not a duration"),
        ("az://landing", {"account": "b", "connection_string": "AccountName=a;AccountKey=hunter2"}, "account 'b'"),
        ("sftp://me:hunter2@host:port/x", {}, "sftp://user@host:port/path"),
        ("sftp://host/x", {"known_hosts": False}, "known_hosts"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_shown(open_store, url, options, message):
    with pytest.raises(ConfigError, match=message) as caught:
        open_store(url, **options)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"), [({}, "AZURE_STORAGE_CONNECTION_STRING"), ({"connection_string": "hunter2"}, "malformed")]
)
def test_azure_with_no_usable_account_says_what_to_set(open_store, options, message):
    with pytest.raises(Unreachable, match=message):
        open_store("az://landing", **options).stat("")


def test_a_connection_string_for_another_account_is_not_used(open_store, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", "AccountName=other;AccountKey=aGk=")
    client = open_store("abfss://raw@lake.dfs.core.windows.net/x").bucket.client.sdk().client
    assert client.url == "https://lake.blob.core.windows.net/raw"
    assert type(client.credential).__name__ == "DefaultAzureCredential"


def test_an_unused_backend_imports_no_sdk():
    code = "import sys, stampsync_azure, stampsync_s3, stampsync_sftp; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert not {"azure", "botocore", "asyncssh", "asyncio"}.intersection(modules)


AWKWARD = ["hun@ter/2", "hun/ter@2", "22/hunter@2", "hun@ter:22/2", "hunter 2@/", "@/hunter", "hunter#?@ter/"]


@pytest.mark.parametrize("password", AWKWARD)
@pytest.mark.parametrize("scheme", ["sftp", "s3"])
def test_no_part_of_a_password_is_shown_or_kept(site, servers, scheme, password):
    site.env["PW"] = password
    url = f"{scheme}://u:${{PW}}@127.0.0.1:{servers.free_port()}/in"
    site.config(f'[[feed]]\nname = "sales"\nsource = "{url}"\ndestination = "raw"\n')
    result = site.once()
    assert result.code
    assert not re.search("hun|ter[/@:2]", result.out + result.err.replace(str(site.home), ""))
    assert not any(re.search(b"hun[@/t]|ter[/@:2]", data) for data in site.files(".stampsync").values())


@pytest.mark.parametrize("password", AWKWARD)
def test_redact_takes_all_of_a_password(password):
    assert redact(f"at x://u:{password}@host/in, and y://b/c") == "at x://u:***@host/in, and y://b/c"


@pytest.mark.parametrize("text", ["sftp://me@host:22/in/a@b.csv", "http://127.0.0.1:9/x: no a@b", "s3://b: no a@b"])
def test_redact_leaves_a_port_and_a_later_at_sign(text):
    assert redact(text) == text


def test_a_value_is_escaped_only_in_a_password():
    assert url_part("sftp://u:", "p@s/s%40", "@host/in") == "p%40s%2Fs%40"
    assert url_part("sftp://u@host:", "22/in", "/a") == "22/in"
    assert url_part("sftp://u:pw@host/", "a@b/c", "@d") == "a@b/c"
