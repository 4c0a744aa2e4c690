"""Each request tries the shortcut, and then botocore, which is loaded only once it is needed."""

import os
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from stampsync.plugin import Unreachable, redact
from stampsync.plugin.http import may_have_proxy
from stampsync_s3.options import Options
from stampsync_s3.shortcut import Access, Keys, Shortcut

if TYPE_CHECKING:
    from stampsync_s3.sdk import Sdk

_KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}
_KNOWN_VARIABLES = {
    *_KEY_VARIABLES,
    *_FILES,
    *("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_EC2_METADATA_DISABLED"),
}


class Client:
    def __init__(self, bucket: str, options: Options, timeout: float) -> None:
        self._bucket, self._options, self._timeout = bucket, options, timeout
        self._lock = threading.RLock()
        self._shortcut: Shortcut | None = None
        self._sdk: Sdk | None = None

    def ask(self, operation: str, arguments: Mapping[str, Any]) -> Any:
        """Take botocore's arguments, and give its reply or raise its error. A reply's `Body` yields chunks."""
        with self._lock:
            shortcut = self._shortcut = self._shortcut or Shortcut(
                plain_access(self._bucket, self._options) or self._loaded().access(), self._timeout
            )
        return shortcut.ask(operation, arguments, lambda: self._loaded().ask(operation, arguments))

    def close(self) -> None:
        for client in (self._shortcut, self._sdk):
            if client:
                client.close()

    def _loaded(self) -> "Sdk":
        with self._lock:
            from stampsync_s3.sdk import Sdk

            try:
                self._sdk = self._sdk or Sdk(self._bucket, self._options, self._timeout)
            except ValueError as error:  # An endpoint that is no URL.
                raise Unreachable(redact(f"s3://{self._bucket}: {error}")) from None
            return self._sdk


def plain_access(bucket: str, options: Options) -> Access | None:
    """Give what botocore would find, if the server and its keys are spelt out and nothing else could bear on them."""
    keys = Keys(options.access_key_id, options.secret_access_key, options.session_token)
    keys = keys if keys.access_key else Keys(*map(os.environ.get, _KEY_VARIABLES))
    if not (
        keys.access_key and keys.secret_key and options.server and options.endpoint.startswith(("http:", "https:"))
    ):
        return None
    files = (os.path.expanduser(os.path.expandvars(os.environ.get(*file))) for file in _FILES.items())
    if options.profile or options.addressing_style == "virtual" or any(map(os.path.isfile, files)):
        return None
    if may_have_proxy() or any(name.startswith("AWS_") for name in os.environ.keys() - _KNOWN_VARIABLES):
        return None
    region = options.region or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    return Access(f"{options.endpoint.rstrip('/')}/{bucket}", region, lambda: keys, options.ca_bundle)
