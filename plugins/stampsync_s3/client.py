"""From a URL and a feed's options to a botocore client."""

import datetime as dt
import os
import re
from typing import Annotated, Any, Literal

import botocore.session
from botocore.config import Config
from botocore.handlers import add_expect_header
from botocore.utils import parse_timestamp
from msgspec import Meta, Struct

from stampsync.plugin import BucketStore, ConfigError, Settings, parse_timeout
from stampsync_s3.bucket import S3Bucket, Terms
from stampsync_s3.shortcut import Shortcut


class Options(Struct):
    endpoint_url: str | None = None
    region: str | None = None
    profile: str | None = None
    access_key_id: str | None = None
    secret_access_key: str | None = None
    session_token: str | None = None
    ca_bundle: str | None = None
    addressing_style: Literal["auto", "path", "virtual"] = "auto"
    server_side_encryption: str | None = None
    kms_key_id: str | None = None
    requester_pays: bool = False
    timeout: str | float = "60s"
    retries: Annotated[int, Meta(ge=0, le=20)] = 3
    trust_server: bool = False


def open_store(url: str, settings: Settings) -> BucketStore:
    options = settings.read(Options)
    name, _, root = url.partition("://")[2].rstrip("/").partition("/")
    if not re.fullmatch(r"[\w.-]{1,255}", name, re.ASCII):
        raise ConfigError("an S3 URL has the form s3://bucket/path; credentials go in the feed's options")
    if bool(options.access_key_id) != bool(options.secret_access_key):
        raise ConfigError("access_key_id and secret_access_key must be given together")
    timeout = parse_timeout(options.timeout)
    encryption = options.server_side_encryption or ("aws:kms" if options.kms_key_id else None)
    if options.kms_key_id and not (encryption or "").startswith("aws:kms"):
        raise ConfigError('kms_key_id: it needs server_side_encryption = "aws:kms", which is then the default')
    terms = Terms(encryption, options.kms_key_id, options.requester_pays, options.trust_server)
    bucket = S3Bucket(name, terms, lambda: _connect(name, options, settings, timeout))
    store = BucketStore(f"s3://{name}/{root}".rstrip("/"), bucket, root, options.trust_server)
    store.canonical = f"s3://{_server(options)}/{name}/{store.prefix}"
    return store


def _server(options: Options) -> str:
    """Name the space in which a bucket's name is unique. All of Amazon's endpoints share one."""
    url = options.endpoint_url or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or ""
    address = url.lower().rpartition("://")[2].rstrip("/")
    return "" if "amazonaws.com" in address else address


def _connect(bucket: str, options: Options, settings: Settings, timeout: float) -> tuple[Any, Shortcut]:
    session = botocore.session.Session(profile=options.profile)
    if options.access_key_id:
        session.set_credentials(options.access_key_id, options.secret_access_key, options.session_token)
    # Asking leave before sending a body would add a round trip to every file.
    session.unregister("before-call.s3", add_expect_header)
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_time)
    # Every body goes with a signed MD5, so hashing it twice more would add nothing.
    s3: dict[str, object] = {"payload_signing_enabled": False}
    if options.addressing_style != "auto":
        s3["addressing_style"] = options.addressing_style
    config = Config(
        s3=s3,
        parameter_validation=False,
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        connect_timeout=min(timeout, 10),
        read_timeout=timeout,
        retries={"mode": "standard", "total_max_attempts": options.retries + 1},
        max_pool_connections=64,
    )
    ca_bundle = (
        str(settings.folder / options.ca_bundle) if options.ca_bundle else session.get_config_variable("ca_bundle")
    )
    region = options.region or os.environ.get("AWS_REGION")  # botocore itself reads only AWS_DEFAULT_REGION.
    client = session.create_client("s3", region, endpoint_url=options.endpoint_url, verify=ca_bundle, config=config)
    return client, Shortcut(client, session.get_credentials(), bucket, ca_bundle)


def _parse_time(text: str) -> Any:
    """botocore's own parser, which guesses at the format, is slow enough to show in a listing."""
    try:
        return dt.datetime.fromisoformat(text)
    except (TypeError, ValueError):
        return parse_timestamp(text)
