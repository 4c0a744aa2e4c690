"""Requests about one object, signed by botocore and sent with urllib3, at half of the client's CPU time.

It takes only the happy path. After any surprise the caller asks the client, which retries, follows and explains.
"""

import contextlib
import hashlib
import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import urllib3
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.httpsession import get_cert_path
from botocore.utils import get_environ_proxies

_NO_BODY = hashlib.sha256().hexdigest()


class _Signer(S3SigV4Auth):  # type: ignore[misc]
    def payload(self, request: AWSRequest) -> str:
        return "UNSIGNED-PAYLOAD" if "Content-MD5" in request.headers else _NO_BODY


class Shortcut:
    def __init__(self, client: Any, credentials: Any, bucket: str, ca_bundle: str | None) -> None:
        sample = client.generate_presigned_url("head_object", {"Bucket": bucket, "Key": "k"})
        self._base = sample.partition("?")[0].removesuffix("k")
        self._path = urllib3.util.parse_url(self._base).path
        self._credentials, config = credentials, client.meta.config
        self._region = client.meta.region_name.replace("aws-global", "us-east-1")
        self._usable, self._has_worked = not get_environ_proxies(self._base), False
        trusted = get_cert_path(ca_bundle or os.environ.get("REQUESTS_CA_BUNDLE") or True)
        self._pools = urllib3.PoolManager(
            timeout=urllib3.Timeout(connect=config.connect_timeout, read=config.read_timeout),
            maxsize=config.max_pool_connections,
            ca_certs=trusted,
        )
        self._host = self._pools.connection_from_url(self._base)

    def send(
        self, method: str, key: str, headers: Mapping[str, str] = {}, body: bytes | None = None
    ) -> urllib3.BaseHTTPResponse | None:
        """Give the reply, with its body unread, if the request succeeded."""
        if not self._usable:
            return None
        path = quote(key, safe="/~")
        request = AWSRequest(method, self._base + path, headers)
        _Signer(self._credentials.get_frozen_credentials(), "s3", self._region).add_auth(request)
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            signed = dict(request.headers.items())
            reply = self._host.urlopen(
                method, f"{self._path}{path}", body, signed, False, False, preload_content=False, decode_content=False
            )
            if reply.status in (200, 204):
                self._has_worked = True
                return reply
            reply.drain_conn()
            if reply.status in (404, 409, 412) or reply.status >= 500:
                return None
        self._usable = self._has_worked  # The bucket may be in another region: do not make every request twice.
        return None

    def close(self) -> None:
        self._pools.clear()
        self._host = self._pools.connection_from_url(self._base)
