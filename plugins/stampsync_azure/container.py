"""The Blob service's requests, and what their failures mean."""

import base64
import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from azure.core import MatchConditions
from azure.core.exceptions import AzureError, HttpResponseError
from azure.storage.blob import BlobBlock, BlobProperties, BlobType, ContainerClient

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
from stampsync_azure.listing import Blob, Page, read_page
from stampsync_azure.shortcut import Shortcut

_MEANINGS: Mapping[str, type[StampsyncError]] = {
    "AccountIsDisabled": Unreachable,
    "AuthenticationFailed": Unreachable,
    "AuthorizationFailure": Unreachable,
    "ContainerBeingDeleted": Unreachable,
    "ContainerNotFound": Unreachable,
    "BlobNotFound": Absent,
    "BlobAlreadyExists": NameTaken,
    "ConditionNotMet": NotReady,
    "InvalidRange": NotReady,  # A shorter blob has taken its place.
    "Md5Mismatch": Damaged,
}
_FORBIDS_OVERWRITING = ("BlobImmutableDueToLegalHold", "BlobImmutableDueToPolicy", "UnauthorizedBlobOverwrite")
_HAS_SNAPSHOTS = "; delete them, or set delete_snapshots = true to have them removed with the file"
_LONGEST_UPLOAD_SECONDS = 24 * 3600


class Container(Bucket):
    reads_spans = can_overwrite = True

    def __init__(
        self, name: str, connect: Callable[[], tuple[ContainerClient, Shortcut]], delete_snapshots: bool
    ) -> None:
        self._name, self._connect, self._delete_snapshots = name, connect, delete_snapshots
        self._clients: tuple[ContainerClient, Shortcut] | None = None
        self._connecting = threading.Lock()

    def list(self, prefix: str, page: int | None = None) -> Iterator[Entry]:
        folders, marker = set(), None
        with self.client("List Blobs", prefix) as client:
            while marker != "":
                found = self._page(client, prefix, page, marker)
                names = found.prefixes + [blob.name for blob in found.blobs if _is_folder(blob)]
                for key in (name if name.endswith("/") else f"{name}/" for name in names):
                    if key not in folders:  # A folder may be listed both as a prefix and as a blob.
                        folders.add(key)
                        yield Entry(key, "folder")
                yield from (self._entry(blob.name, blob) for blob in found.blobs if not _is_folder(blob))
                marker = found.next_marker

    def head(self, key: str) -> tuple[Entry, Mapping[str, str]] | None:
        with contextlib.suppress(Absent), self.client("Get Blob Properties", key) as client:
            blob = client.get_blob_client(key).get_blob_properties()
            return Entry(key, "folder") if _is_folder(blob) else self._entry(key, blob), blob.metadata
        return None

    def get(self, key: str, identity: str | None = None, span: range | None = None) -> Iterator[bytes]:
        wanted = {"x-ms-range": f"bytes={span[0]}-{span[-1]}"} if span else {}
        with self.client("Get Blob", key) as client:
            if quick := self._connected()[1].send("GET", key, wanted):
                _expect(identity, quick.headers["etag"])
                yield from quick.chunks
            else:  # The SDK ties later ranges to the first one's ETag. By default it would unpack a gzipped blob.
                start, length = (span.start, len(span)) if span else (None, None)
                download = client.download_blob(key, start, length, decompress=False)
                _expect(identity, _etag(download.properties))
                yield from download.chunks()

    def put(self, key: str, data: bytes, md5: bytes, metadata: Mapping[str, str]) -> None:
        headers = {f"x-ms-meta-{name}": value for name, value in metadata.items()} | _checked(md5)
        headers |= {"x-ms-blob-type": "BlockBlob", "Content-Type": "application/octet-stream", "If-None-Match": "*"}
        try:
            with self.client("Put Blob", key, writes=True) as client:
                if not self._connected()[1].send("PUT", key, headers, data):
                    client.get_blob_client(key).upload_blob(
                        data, metadata=dict(metadata), overwrite=False, headers=_checked(md5)
                    )
        except NameTaken:
            if self.head(key):
                raise
            blocks = _Blocks(self, key, metadata)  # To Azurite's Put Blob, an abandoned upload holds the name.
            if data:
                blocks.add(1, data, md5)
            blocks.commit()

    def overwrite(self, key: str, data: bytes, md5: bytes, metadata: Mapping[str, str]) -> None:
        with self.client("Put Blob", key, writes=True) as client:
            blob = client.get_blob_client(key)
            blob.upload_blob(data, metadata=dict(metadata), overwrite=True, headers=_checked(md5))

    def begin(self, key: str, metadata: Mapping[str, str], scratch: str) -> Upload:
        return _Blocks(self, key, metadata)

    def delete(self, key: str, identity: str) -> None:
        snapshots = "include" if self._delete_snapshots else None
        headers = {"If-Match": identity} | ({"x-ms-delete-snapshots": snapshots} if snapshots else {})
        try:
            with self.client("Delete Blob", key) as client:
                if not self._connected()[1].send("DELETE", key, headers):
                    client.delete_blob(key, snapshots, etag=identity, match_condition=MatchConditions.IfNotModified)
        except NotReady:
            if self.head(key):  # A blob that is gone fails the condition too.
                raise

    def purge(self, key: str) -> None:
        with contextlib.suppress(Absent), self.client("Delete Blob", key) as client:
            client.delete_blob(key)

    def check_finished(self, key: str, entry: Entry) -> None:
        """An upload may create its blob empty, and show no byte and no new time until its last request."""
        if entry.size or time.time() - entry.modified_ns / 1e9 > _LONGEST_UPLOAD_SECONDS:
            return
        if not entry.sees_writers or self._has_uncommitted_blocks(key):
            raise NotReady("it is empty, as an upload is until it is flushed; it counts as finished after a day")

    def can_name(self, key: str) -> bool:
        # The service reads a backslash as a slash, and drops a dot that ends a name.
        return super().can_name(key) and "\\" not in key and "./" not in f"{key}/"

    def close(self) -> None:
        with self._connecting:
            for client in self._clients or ():
                client.close()
            self._clients = None

    @contextlib.contextmanager
    def client(self, operation: str, key: str, writes: bool = False) -> Iterator[ContainerClient]:
        """Lend the client for one request, which errors then name."""
        try:
            yield self._connected()[0]
        except AzureError as error:
            kind, reason = _meaning(error, writes)
            request = f"{operation} on az://{self._name}/{key}"
            raise kind("it was replaced" if kind is NotReady else redact(f"{request}: {reason}")) from None

    def _has_uncommitted_blocks(self, key: str) -> bool:
        with self.client("Get Block List", key) as client:
            return bool(client.get_blob_client(key).get_block_list("uncommitted")[1])

    def _page(self, client: ContainerClient, prefix: str, size: int | None, marker: str | None) -> Page:
        query = {"delimiter": "/", "include": "metadata", "prefix": prefix, "maxresults": size, "marker": marker}
        quick = self._connected()[1].list(**query)
        document = b"".join(quick.chunks) if quick else _page_by_sdk(client, prefix, size, marker)
        try:
            return read_page(document)
        except (SyntaxError, ValueError) as error:
            raise Unreachable(f"az://{self._name}: the reply is not a listing: {error}") from None

    def _connected(self) -> tuple[ContainerClient, Shortcut]:
        with self._connecting:
            try:
                self._clients = self._clients or self._connect()
            except ValueError as error:
                raise Unreachable(redact(f"az://{self._name}: {error}")) from None
            return self._clients

    def _entry(self, key: str, blob: Blob | BlobProperties) -> Entry:
        modified_ns, created = int(blob.last_modified.timestamp()) * 10**9, blob.creation_time
        return Entry(
            key,
            "file",
            blob.size,
            modified_ns,
            _etag(blob),
            changed_ns=modified_ns,
            sees_writers=blob.blob_type == BlobType.BLOCKBLOB and self._hides_unfinished_blobs,
            created_ns=int(created.timestamp()) * 10**9 if created else None,
        )

    @functools.cached_property
    def _hides_unfinished_blobs(self) -> bool:
        """In a Data Lake account a file is listed from its creation, and grows."""
        try:
            return not self._connected()[0].get_account_information().get("is_hns_enabled")
        except HttpResponseError:
            return False


class _Blocks(Upload):
    """Uncommitted blocks cannot be withdrawn. The service drops them when the name is committed, or in a week."""

    def __init__(self, container: Container, key: str, metadata: Mapping[str, str]) -> None:
        self._container, self._key, self._metadata = container, key, dict(metadata)
        self._series = os.urandom(12).hex()  # Two uploads to one name must not mix their blocks.
        self._numbers: set[int] = set()

    def add(self, number: int, data: bytes, md5: bytes) -> bool:
        with self._container.client("Put Block", self._key, writes=True) as client:
            reply = client.get_blob_client(self._key).stage_block(self._block_id(number), data, headers=_checked(md5))
        self._numbers.add(number)
        return bool(reply.get("content_md5") == md5)

    def commit(self) -> None:
        self._join(match_condition=MatchConditions.IfMissing)

    def commit_over(self) -> None:
        self._join()

    def _join(self, **condition: Any) -> None:
        blocks = [BlobBlock(self._block_id(number)) for number in sorted(self._numbers)]
        with self._container.client("Put Block List", self._key, writes=True) as client:
            blob = client.get_blob_client(self._key)
            blob.commit_block_list(blocks, metadata=self._metadata, **condition)

    def _block_id(self, number: int) -> str:
        return f"{self._series}{number:06}"


def _page_by_sdk(client: ContainerClient, prefix: str, size: int | None, marker: str | None) -> bytes:
    tries: list[Any] = []
    listing = client.walk_blobs(prefix or None, "metadata", results_per_page=size, raw_response_hook=tries.append)
    next(listing.by_page(marker))
    return bytes(tries[-1].http_response.body())


def _meaning(error: AzureError, writes: bool) -> tuple[type[StampsyncError], str]:
    status, code = getattr(error, "status_code", None), getattr(error, "error_code", None) or ""
    code, reason = getattr(code, "value", code), str(error.message).partition("\n")[0]
    if not status or status < 300 or status in (401, 429) or status >= 500:
        return Unreachable, reason
    if code == "InvalidOperation" and "contentMD5" in reason:  # Azurite's word for Md5Mismatch.
        return Damaged, reason
    kind = _MEANINGS.get(code, StampsyncError)
    if writes and (kind is NotReady or code in _FORBIDS_OVERWRITING):
        kind = NameTaken
    return kind, f"{reason} ({code or status}){_HAS_SNAPSHOTS if code == 'SnapshotsPresent' else ''}"


def _expect(identity: str | None, etag: str) -> None:
    if identity and identity != etag:
        raise NotReady("it was replaced")


def _checked(md5: bytes) -> dict[str, str]:
    return {"Content-MD5": base64.b64encode(md5).decode()}


def _etag(blob: Blob | BlobProperties) -> str:
    """A listing leaves out the quotes that a header has."""
    return '"{}"'.format(blob.etag.strip('"'))


def _is_folder(blob: Blob | BlobProperties) -> bool:
    return not blob.size and any(name.lower() == "hdi_isfolder" for name in blob.metadata or ())
