"""Requests about one object, signed and sent by libcurl.

It takes only the happy path. After any surprise the caller asks the client, which retries, follows and explains.
"""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import pycurl
from botocore.httpsession import get_cert_path
from botocore.utils import get_environ_proxies

from stampsync.plugin.http import Http, Reply


class Shortcut:
    def __init__(self, client: Any, credentials: Any, bucket: str, ca_bundle: str | None) -> None:
        sample = client.generate_presigned_url("head_object", {"Bucket": bucket, "Key": "k"})
        self._base = sample.partition("?")[0].removesuffix("k")
        self._credentials, config = credentials, client.meta.config
        self._scope = f"aws:amz:{client.meta.region_name.replace('aws-global', 'us-east-1')}:s3"
        self._usable, self._has_worked = not get_environ_proxies(self._base), False
        trusted = get_cert_path(ca_bundle or os.environ.get("REQUESTS_CA_BUNDLE") or True)
        self._http = Http(config.connect_timeout, config.read_timeout, trusted)

    def send(self, method: str, key: str, headers: Mapping[str, str] = {}, body: bytes | None = None) -> Reply | None:
        """Give the reply, if the request succeeded."""
        if not self._usable:
            return None
        keys, headers = self._credentials.get_frozen_credentials(), dict(headers)
        if keys.token:
            headers["x-amz-security-token"] = keys.token
        if "Content-MD5" in headers:  # It is signed, so a second hash would add nothing.
            headers["x-amz-content-sha256"] = "UNSIGNED-PAYLOAD"
        signing = {pycurl.AWS_SIGV4: self._scope, pycurl.USERNAME: keys.access_key, pycurl.PASSWORD: keys.secret_key}
        reply = self._http.send(method, self._base + quote(key, safe="/~"), headers, body, signing)
        if reply.succeeded:
            self._has_worked = True
            return reply
        if reply.status not in (404, 409, 412) and reply.status < 500:
            self._usable = self._has_worked  # The bucket may be in another region: do not make every request twice.
        return None

    def close(self) -> None:
        self._http.close()
