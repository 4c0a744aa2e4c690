"""botocore, which finds credentials and endpoints, retries, follows redirects and goes through proxies."""

import contextlib
import datetime as dt
from collections.abc import Iterator, Mapping
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.handlers import add_expect_header
from botocore.utils import get_environ_proxies, parse_timestamp
from urllib3.exceptions import HTTPError

from stampsync_s3.options import Options
from stampsync_s3.shortcut import Access

_CHUNK_BYTES = 1 << 20


class Sdk:
    def __init__(self, bucket: str, options: Options, timeout: float) -> None:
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
        self._bucket, self._session = bucket, session
        self._ca_bundle = options.ca_bundle or session.get_config_variable("ca_bundle")
        self._client = session.create_client(
            "s3", options.region, endpoint_url=options.endpoint_url, verify=self._ca_bundle, config=config
        )

    def access(self) -> Access | None:
        """Give None behind a proxy."""
        sample = self._client.generate_presigned_url("head_object", {"Bucket": self._bucket, "Key": "k"})
        if get_environ_proxies(url := sample.partition("?")[0].removesuffix("/k")):
            return None
        region = self._client.meta.region_name.replace("aws-global", "us-east-1")
        return Access(url, region, self._session.get_credentials().get_frozen_credentials, self._ca_bundle)

    def ask(self, operation: str, arguments: Mapping[str, Any]) -> Any:
        reply = getattr(self._client, operation)(Bucket=self._bucket, **arguments)
        return reply | {"Body": _chunks(reply["Body"])} if "Body" in reply else reply

    def close(self) -> None:
        self._client.close()


def _chunks(body: Any) -> Iterator[bytes]:
    try:
        with contextlib.closing(body):
            yield from body.iter_chunks(_CHUNK_BYTES)
    except HTTPError as error:  # botocore passes some of these on.
        raise ConnectionError(error) from None


def _parse_time(text: str) -> Any:
    """botocore's own parser, which guesses at the format, is slow enough to show in a listing."""
    try:
        return dt.datetime.fromisoformat(text)
    except (TypeError, ValueError):
        return parse_timestamp(text)
