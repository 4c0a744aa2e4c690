"""The S3 requests."""

import base64
import contextlib
import datetime as dt
import hashlib
from collections.abc import Callable, Iterator, Mapping
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any

from msgspec import Struct

from stampsync.plugin import (
    Absent,
    Bucket,
    Entry,
    NameTaken,
    NotReady,
    StampsyncError,
    Unreachable,
    Upload,
)
from stampsync_s3.client import Client
from stampsync_s3.errors import Denied, Unsupported, explained
from stampsync_s3.shortcut import HEADERS, METADATA

_NOTE = ".upload"


class Terms(Struct):
    """What a feed's options say of each request."""

    encryption: str | None
    kms_key_id: str | None
    requester_pays: bool
    may_drop_conditions: bool


class S3Bucket(Bucket):
    reads_spans = can_overwrite = True

    def __init__(self, name: str, terms: Terms, client: Client) -> None:
        self._name, self._terms, self._client = name, terms, client
        self._payer = {"RequestPayer": "requester"} if terms.requester_pays else {}
        encryption = {"ServerSideEncryption": terms.encryption, "SSEKMSKeyId": terms.kms_key_id}
        self._encryption = {name: value for name, value in encryption.items() if value}
        self._lacks: set[str] = set()
        """The conditions that the server has said it does not know."""
        self._may_erase = True

    def list(self, prefix: str, page: int | None = None) -> Iterator[Entry]:
        paging: dict[str, object] = {"MaxKeys": page} if page else {}
        while True:
            reply = self.ask("list_objects_v2", Prefix=prefix, Delimiter="/", **paging)
            if not reply.keys() & {"Name", "IsTruncated"}:  # botocore reads a web page as an empty listing.
                raise Unreachable(f"s3://{self._name}: the reply is not a listing")
            yield from (
                _entry(item["Key"], item["Size"], item["ETag"], item["LastModified"])
                for item in reply.get("Contents", ())
            )
            yield from (Entry(item["Prefix"], "folder") for item in reply.get("CommonPrefixes", ()))
            if not reply.get("IsTruncated"):
                return
            paging["ContinuationToken"] = reply["NextContinuationToken"]

    def head(self, key: str) -> tuple[Entry, Mapping[str, str]] | None:
        try:
            reply = self.ask("head_object", Key=key)["ResponseMetadata"]["HTTPHeaders"]
        except Absent:
            return None
        except Denied:  # The reply has no body to say why, and some rights get it for a key that is merely absent.
            if (first := next(self.list(key, page=1), None)) and first.path == key:
                raise
            return None
        headers = {name.lower(): value for name, value in reply.items()}
        metadata = {
            name.removeprefix(METADATA).replace("-", "_"): value
            for name, value in headers.items()
            if name.startswith(METADATA)
        }
        modified = parsedate_to_datetime(headers["last-modified"])
        return _entry(key, int(headers["content-length"]), headers["etag"], modified), metadata

    def get(self, key: str, identity: str | None = None, span: range | None = None) -> Iterator[bytes]:
        wanted = {"Range": f"bytes={span[0]}-{span[-1]}"} if span else {}
        reply = self.ask("get_object", Key=key, **wanted)
        if identity and _etag(identity) != reply["ETag"]:
            raise NotReady("it was replaced")
        with explained(self._name, "get_object", key):
            yield from reply["Body"]

    def put(self, key: str, data: bytes, md5: bytes, metadata: Mapping[str, str]) -> None:
        self.on_condition("IfNoneMatch", "*", partial(self.overwrite, key, data, md5, metadata))

    def overwrite(self, key: str, data: bytes, md5: bytes, metadata: Mapping[str, str], **condition: str) -> None:
        terms = {"Metadata": _hyphenated(metadata), "ContentMD5": _text(md5), **self._encryption, **condition}
        self.ask("put_object", Key=key, Body=data, **terms)

    def begin(self, key: str, metadata: Mapping[str, str], scratch: str) -> Upload:
        # Unfinished uploads are billed until they are aborted, and MinIO finds them only by their exact key.
        if note := scratch + _NOTE if self._may_erase else None:
            with contextlib.suppress(NameTaken):
                self.put(note, key.encode(), hashlib.md5(key.encode()).digest(), {})
        reply = self.ask("create_multipart_upload", Key=key, Metadata=_hyphenated(metadata), **self._encryption)
        return _Multipart(self, {"Key": key, "UploadId": reply["UploadId"]}, note)

    def delete(self, key: str, identity: str) -> None:
        self.on_condition("IfMatch", _etag(identity), partial(self.ask, "delete_object", Key=key))

    def purge(self, key: str) -> None:
        if key.endswith(_NOTE):
            with contextlib.suppress(Absent, Denied, Unsupported):  # Then only a lifecycle rule can abort it.
                target = b"".join(self.get(key)).decode(errors="replace")
                for upload in self.ask("list_multipart_uploads", Prefix=target).get("Uploads", ()):
                    if upload["Key"] == target:
                        self.ask("abort_multipart_upload", Key=target, UploadId=upload["UploadId"])
        self.erase(key)

    def erase(self, key: str) -> None:
        """Delete a key, and its history too if the bucket keeps one and lets us."""
        try:
            reply = self.ask("delete_object", Key=key)
        except Denied:
            self._may_erase = False  # From now on no notes are written, since each would stay for good.
            raise
        if reply.get("VersionId"):
            with contextlib.suppress(StampsyncError):
                history = self.ask("list_object_versions", Prefix=key)
                for version in (*history.get("Versions", ()), *history.get("DeleteMarkers", ())):
                    if version["Key"] == key:
                        self.ask("delete_object", Key=key, VersionId=version["VersionId"])

    def on_condition(self, condition: str, value: str, request: Callable[..., object]) -> None:
        """A trusted server that does not know the condition is asked without it: the key was just looked up."""
        if condition not in self._lacks:
            try:
                request(**{condition: value})
                return
            except Unsupported as error:
                if not self._terms.may_drop_conditions:
                    raise StampsyncError(
                        f"{error}; the server seems not to know {HEADERS[condition]}, so a file could be lost; "
                        "set trust_server = true to accept the risk"
                    ) from None
        request()
        self._lacks.add(condition)

    def close(self) -> None:
        self._client.close()

    def ask(self, operation: str, **arguments: object) -> Any:
        with explained(self._name, operation, arguments.get("Key", arguments.get("Prefix"))):
            return self._client.ask(operation, self._payer | arguments)


class _Multipart(Upload):
    def __init__(self, bucket: S3Bucket, address: Mapping[str, str], note: str | None) -> None:
        self._bucket, self._address, self._note = bucket, address, note
        self._etags: dict[int, str] = {}
        self._committed = False

    def add(self, number: int, data: bytes, md5: bytes) -> bool:
        reply = self._bucket.ask("upload_part", **self._address, PartNumber=number, Body=data, ContentMD5=_text(md5))
        self._etags[number] = reply["ETag"]
        return self._etags[number].strip('"') == md5.hex()

    def commit(self) -> None:
        self._bucket.on_condition("IfNoneMatch", "*", self._join)

    def commit_over(self) -> None:
        self._join()

    def _join(self, **condition: str) -> None:
        parts = [{"PartNumber": number, "ETag": etag} for number, etag in sorted(self._etags.items())]
        self._bucket.ask("complete_multipart_upload", **self._address, MultipartUpload={"Parts": parts}, **condition)
        self._committed = True

    def close(self) -> None:
        """What the credentials do not let us clear up must stay."""
        if not self._committed:
            with contextlib.suppress(Absent, Denied):
                self._bucket.ask("abort_multipart_upload", **self._address)
        if self._note:
            with contextlib.suppress(Denied):
                self._bucket.erase(self._note)


def _entry(key: str, size: int, etag: str, modified: dt.datetime) -> Entry:
    seconds = int(modified.timestamp())  # A listing may give fractions, but a HEAD does not.
    # An ETag alone would not tell today's empty marker file from yesterday's.
    identity = f"{etag}@{seconds}"
    return Entry(key, "file", size, seconds * 10**9, identity, changed_ns=seconds * 10**9, sees_writers=True)


def _etag(identity: str) -> str:
    return identity.partition("@")[0]


def _hyphenated(metadata: Mapping[str, str]) -> dict[str, str]:
    """Proxies drop headers whose names hold an underscore."""
    return {name.replace("_", "-"): value for name, value in metadata.items()}


def _text(digest: bytes) -> str:
    return base64.b64encode(digest).decode()
