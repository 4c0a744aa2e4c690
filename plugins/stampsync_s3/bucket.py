"""The S3 requests, and what their failures mean."""

import base64
import contextlib
import datetime as dt
import threading
from collections.abc import Callable, Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError
from urllib3.exceptions import HTTPError

from stampsync.plugin import (
    Absent,
    Bucket,
    Damaged,
    Entry,
    NameTaken,
    NotReady,
    StampsyncError,
    Unreachable,
    Upload,
    redact,
)
from stampsync.plugin.http import Reply
from stampsync_s3.shortcut import Shortcut

_METADATA = "x-amz-meta-"
_NOTE = ".upload"
_CHUNK_BYTES = 1 << 20
_STOPS_EVERY_FILE = {
    "403",
    "AuthorizationHeaderMalformed",
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidBucketName",
    "InvalidToken",
    "NoSuchBucket",
    "PermanentRedirect",
    "RequestTimeTooSkewed",
    "SignatureDoesNotMatch",
}


class S3Bucket(Bucket):
    reads_spans = True

    def __init__(self, name: str, connect: Callable[[], tuple[Any, Shortcut]]) -> None:
        self._name, self._connect = name, connect
        self._clients: tuple[Any, Shortcut] | None = None
        self._connecting = threading.Lock()

    def list(self, prefix: str, page: int | None = None) -> Iterator[Entry]:
        paging: dict[str, object] = {"MaxKeys": page} if page else {}
        while True:
            reply = self.ask("list_objects_v2", Prefix=prefix, Delimiter="/", **paging)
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
            quick = self._quickly("HEAD", key)
            headers = quick.headers if quick else self.ask("head_object", Key=key)["ResponseMetadata"]["HTTPHeaders"]
        except Absent:
            return None
        named = {name.lower().removeprefix(_METADATA).replace("-", "_"): value for name, value in headers.items()}
        modified = parsedate_to_datetime(named["last_modified"])
        return _entry(key, int(named["content_length"]), named["etag"], modified), named

    def get(self, key: str, identity: str | None = None, span: range | None = None) -> Iterator[bytes]:
        wanted = {"Range": f"bytes={span[0]}-{span[-1]}"} if span else {}
        if quick := self._quickly("GET", key, wanted):
            _expect(identity, quick.headers["etag"])
            yield from quick.chunks
            return
        reply = self.ask("get_object", Key=key, **wanted)
        with self._explained("get_object"), contextlib.closing(reply["Body"]) as body:
            _expect(identity, reply["ETag"])
            yield from body.iter_chunks(_CHUNK_BYTES)

    def put(self, key: str, data: bytes, md5: bytes, metadata: Mapping[str, str]) -> None:
        metadata, checksum = _headers(metadata), _text(md5)
        headers = {_METADATA + name: value for name, value in metadata.items()}
        if not self._quickly("PUT", key, headers | {"Content-MD5": checksum, "If-None-Match": "*"}, data):
            self.ask("put_object", Key=key, Body=data, ContentMD5=checksum, Metadata=metadata, IfNoneMatch="*")

    def begin(self, key: str, metadata: Mapping[str, str], scratch: str) -> Upload:
        # Unfinished uploads are billed until they are aborted, and MinIO finds them only by their exact key.
        self.ask("put_object", Key=scratch + _NOTE, Body=key.encode(), ChecksumAlgorithm="CRC32")
        reply = self.ask("create_multipart_upload", Key=key, Metadata=_headers(metadata))
        return _Multipart(self, {"Key": key, "UploadId": reply["UploadId"]}, scratch + _NOTE)

    def delete(self, key: str, identity: str) -> None:
        if not self._quickly("DELETE", key, {"If-Match": _etag(identity)}):
            self.ask("delete_object", Key=key, IfMatch=_etag(identity))

    def purge(self, key: str) -> None:
        if key.endswith(_NOTE):
            with contextlib.suppress(Absent):
                target = b"".join(self.get(key)).decode(errors="replace")
                for upload in self.ask("list_multipart_uploads", Prefix=target).get("Uploads", ()):
                    if upload["Key"] == target:
                        self.ask("abort_multipart_upload", Key=target, UploadId=upload["UploadId"])
        self.erase(key)

    def erase(self, key: str) -> None:
        """Delete a key, and its history too if the bucket keeps one and lets us."""
        if self.ask("delete_object", Key=key).get("VersionId"):
            with contextlib.suppress(StampsyncError):
                history = self.ask("list_object_versions", Prefix=key)
                for version in (*history.get("Versions", ()), *history.get("DeleteMarkers", ())):
                    if version["Key"] == key:
                        self.ask("delete_object", Key=key, VersionId=version["VersionId"])

    def close(self) -> None:
        for client in self._clients or ():
            client.close()

    def ask(self, operation: str, **arguments: object) -> Any:
        with self._explained(operation):
            return getattr(self._connected()[0], operation)(Bucket=self._name, **arguments)

    def _quickly(
        self, method: str, key: str, headers: Mapping[str, str] = {}, body: bytes | None = None
    ) -> Reply | None:
        """Give None if the request must be made again by `ask`."""
        with self._explained(method):
            return self._connected()[1].send(method, key, headers, body)

    def _connected(self) -> tuple[Any, Shortcut]:
        with self._connecting:
            try:
                self._clients = self._clients or self._connect()
            except ValueError as error:  # An endpoint that is no URL.
                raise Unreachable(redact(f"s3://{self._name}: {error}")) from None
            return self._clients

    @contextlib.contextmanager
    def _explained(self, operation: str) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            code, message = (error.response["Error"].get(field, "") for field in ("Code", "Message"))
            kind = _meaning(operation, code, error.response["ResponseMetadata"].get("HTTPStatusCode", 0))
            reason = "it was replaced" if kind is NotReady else f"s3://{self._name}: {message} ({code})"
            raise kind(redact(reason)) from None
        except (BotoCoreError, HTTPError, OSError) as error:
            raise Unreachable(redact(f"s3://{self._name}: {error}")) from None


class _Multipart(Upload):
    def __init__(self, bucket: S3Bucket, address: Mapping[str, str], note: str) -> None:
        self._bucket, self._address, self._note = bucket, address, note
        self._etags: dict[int, str] = {}
        self._committed = False

    def add(self, number: int, data: bytes, md5: bytes) -> bool:
        reply = self._bucket.ask("upload_part", **self._address, PartNumber=number, Body=data, ContentMD5=_text(md5))
        self._etags[number] = reply["ETag"]
        return self._etags[number].strip('"') == md5.hex()

    def commit(self) -> None:
        parts = [{"PartNumber": number, "ETag": etag} for number, etag in sorted(self._etags.items())]
        self._bucket.ask(
            "complete_multipart_upload", **self._address, MultipartUpload={"Parts": parts}, IfNoneMatch="*"
        )
        self._committed = True

    def close(self) -> None:
        if not self._committed:
            with contextlib.suppress(Absent):
                self._bucket.ask("abort_multipart_upload", **self._address)
        self._bucket.erase(self._note)


def _meaning(operation: str, code: str, status: int) -> type[StampsyncError]:
    if code in _STOPS_EVERY_FILE or operation == "list_objects_v2" or status == 429 or 500 <= status != 501:
        return Unreachable
    if status == 412 or code == "ConditionalRequestConflict":
        return NotReady if operation == "delete_object" else NameTaken
    if status == 416:  # A shorter object has taken its place.
        return NotReady
    if code in ("404", "NoSuchKey", "NoSuchUpload"):
        return Absent
    return Damaged if code in ("BadDigest", "InvalidDigest") else StampsyncError


def _entry(key: str, size: int, etag: str, modified: dt.datetime) -> Entry:
    seconds = int(modified.timestamp())  # A listing may give fractions, but a HEAD does not.
    # An ETag alone would not tell today's empty marker file from yesterday's.
    identity = f"{etag}@{seconds}"
    return Entry(key, "file", size, seconds * 10**9, identity, changed_ns=seconds * 10**9, sees_writers=True)


def _expect(identity: str | None, etag: str) -> None:
    if identity and _etag(identity) != etag:
        raise NotReady("it was replaced")


def _etag(identity: str) -> str:
    return identity.partition("@")[0]


def _headers(metadata: Mapping[str, str]) -> dict[str, str]:
    """Proxies drop headers whose names hold an underscore."""
    return {name.replace("_", "-"): value for name, value in metadata.items()}


def _text(digest: bytes) -> str:
    return base64.b64encode(digest).decode()
