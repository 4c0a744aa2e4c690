"""What a feed may say of an S3 place."""

import os
from typing import Annotated, Literal

from msgspec import Meta, Struct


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

    @property
    def endpoint(self) -> str:
        return self.endpoint_url or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or ""

    @property
    def server(self) -> str:
        """The space in which a bucket's name is unique. All of Amazon's endpoints share one, which has no name."""
        address = self.endpoint.lower().rpartition("://")[2].rstrip("/")
        return "" if "amazonaws.com" in address else address
