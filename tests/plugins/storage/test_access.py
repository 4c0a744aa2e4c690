"""What the backends work out for themselves is what their SDKs would find. Nothing here is sent."""

import os

import pytest

from stampsync_azure import client as azure
from stampsync_azure.shortcut import Request, key_signer
from stampsync_s3 import client as s3

KEYS = {"access_key_id": "id", "secret_access_key": "secret"}
SERVER = {"endpoint_url": "http://127.0.0.1:9"}
VARIABLES = {"AWS_ACCESS_KEY_ID": "env-id", "AWS_SECRET_ACCESS_KEY": "env-secret", "AWS_SESSION_TOKEN": "env-token"}
ACCOUNT = "AccountName=lake;AccountKey=aGk="


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("options", "variables"),
    [
        (KEYS | SERVER, {}),
        (KEYS | SERVER | {"region": "auto", "addressing_style": "path", "ca_bundle": "/ca.pem"}, VARIABLES),
        (KEYS | {"endpoint_url": "https://store.example.com/under/", "session_token": "token"}, {}),
        ({}, VARIABLES | {"AWS_ENDPOINT_URL": "https://store.example.com", "AWS_DEFAULT_REGION": "eu-west-1"}),
        (KEYS, {"AWS_ENDPOINT_URL": "https://other.example.com", "AWS_ENDPOINT_URL_S3": "https://store.example.com"}),
    ],
)
def test_s3_settings_that_are_spelt_out_mean_the_same_to_botocore(monkeypatch, options, variables):
    from stampsync_s3.sdk import Sdk

    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    ours, theirs = s3.plain_access("raw", s3.Options(**options)), Sdk("raw", s3.Options(**options), 1).access()
    assert (ours._replace(keys=None), ours.keys()) == (theirs._replace(keys=None), theirs.keys()[:3])


@pytest.mark.parametrize(
    ("options", "variables"),
    [
        (SERVER, {}),
        (KEYS, {}),
        (KEYS | {"endpoint_url": "https://s3.eu-west-1.amazonaws.com"}, {}),
        (KEYS | SERVER | {"profile": "ingest"}, {}),
        (KEYS | SERVER | {"addressing_style": "virtual"}, {}),
        (KEYS | SERVER, {"AWS_CONFIG_FILE": __file__}),
        (KEYS | SERVER, {"AWS_SHARED_CREDENTIALS_FILE": __file__}),
        (KEYS | SERVER, {"AWS_CA_BUNDLE": "/ca.pem"}),
        (KEYS | SERVER, {"HTTPS_PROXY": "http://127.0.0.1:9"}),
    ],
)
def test_any_other_s3_settings_are_left_to_botocore(monkeypatch, options, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert s3.plain_access("raw", s3.Options(**options)) is None


@pytest.mark.parametrize(
    ("options", "is_plain"),
    [
        ({"connection_string": f"{ACCOUNT};"}, True),
        ({"connection_string": f"DefaultEndpointsProtocol=http;{ACCOUNT}"}, True),
        ({"connection_string": f"DefaultEndpointsProtocol=http;{ACCOUNT};EndpointSuffix=core.example.cn"}, True),
        ({"connection_string": f"{ACCOUNT};blobendpoint=http://127.0.0.1:9/lake/"}, True),
        ({"account": "lake", "account_key": "aGk="}, True),
        ({"account": "lake", "sas_token": "?sv=2025-01-05&sig=a%2Bb"}, True),
        ({"endpoint_url": "https://lake.blob.core.windows.net/raw", "sas_token": "sv=2025-01-05&sig=a"}, False),
        ({"endpoint_url": "https://lake.blob.core.windows.net", "account_key": "aGk="}, False),
        ({"connection_string": "BlobEndpoint=https://lake.example.com;SharedAccessSignature=sv=1&sig=a"}, False),
    ],
)
def test_azure_settings_are_left_to_the_sdk_or_mean_the_same_to_it(options, is_plain):
    from stampsync_azure.sdk import Sdk

    place = ("$web", "core.windows.net", azure.Options(**options))
    ours, theirs = azure.plain_access(*place), Sdk(*place, 1).access()
    assert bool(ours) == is_plain
    request = Request("GET", "a", {}, {}, None)
    found = {(one.url, one.signer and one.signer(request, one.url)) for one in (ours, theirs) if one}
    assert len(found) == 1


def test_azure_behind_a_proxy_is_left_to_the_sdk(monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    assert azure.plain_access("raw", "core.windows.net", azure.Options(connection_string=ACCOUNT)) is None


@pytest.mark.parametrize("body", [None, b"", b"data"])
@pytest.mark.parametrize("query", [{}, {"restype": "container", "prefix": "a b+é=&,/", "marker": "2!x=="}])
def test_an_azure_request_is_signed_as_the_sdk_signs_it(query, body):
    """Azurite's check is not the service's, which the SDK follows."""
    from azure.core.pipeline import PipelineContext, PipelineRequest
    from azure.core.pipeline.transport import HttpRequest
    from azure.storage.blob import ContainerClient

    names = ["x-ms-version", "x-ms-range", "x-ms-meta-stampsync_upload", "x-ms-meta-stampsync_modified_ns"]
    names += ["x-ms-delete-snapshots", "x-ms-date", "x-ms-blob-type", "if-none-match", "if-match"]
    headers = {name: name.upper() for name in [*names, "content-type", "content-md5"]}
    client = ContainerClient.from_connection_string(ACCOUNT, "raw")
    request = Request("PUT", "date=1/a b+é;.csv", query, headers, body)
    theirs = HttpRequest("PUT", url := request.url(client.url), headers | {"Content-Length": str(len(body or b""))})
    client.credential.on_request(PipelineRequest(theirs, PipelineContext(None)))
    assert key_signer("lake", "aGk=")(request, url) == theirs.headers["Authorization"]
