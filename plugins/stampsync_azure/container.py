"""The Blob service's requests."""

import base64
import contextlib
import functools
import os
import time
from collections.abc import Iterator, Mapping

from stampsync.plugin import Absent, Bucket, Entry, NameTaken, NotReady, Unreachable, Upload
from stampsync.plugin.http import Reply
from stampsync_azure.client import Client
from stampsync_azure.errors import Refusal, explained
from stampsync_azure.listing import METADATA, Blob, read_page, read_properties

_CREATE_ONLY = {"if-none-match": "*"}
_LONGEST_UPLOAD_SECONDS = 24 * 3600


class Container(Bucket):
    reads_spans = can_overwrite = True

    def __init__(self, name: str, client: Client, delete_snapshots: bool) -> None:
        self._name, self.client, self._delete_snapshots = name, client, delete_snapshots

    def list(self, prefix: str, page: int | None = None) -> Iterator[Entry]:
        query = {"restype": "container", "comp": "list", "delimiter": "/", "include": "metadata"}
        query |= {name: str(value) for name, value in (("prefix", prefix), ("maxresults", page)) if value}
        folders = set()
        while True:
            with explained(self._name, "List Blobs", prefix):
                reply = self.client.ask("GET", "", query, {}, None)
            try:
                found = read_page(reply.body)
            except (SyntaxError, ValueError) as error:
                raise Unreachable(f"az://{self._name}: the reply is not a listing: {error}") from None
            names = found.prefixes + [blob.name for blob in found.blobs if blob.is_folder]
            for key in (name if name.endswith("/") else f"{name}/" for name in names):
                if key not in folders:  # A folder may be listed both as a prefix and as a blob.
                    folders.add(key)
                    yield Entry(key, "folder")
            yield from (self._entry(blob) for blob in found.blobs if not blob.is_folder)
            if not found.next_marker:
                return
            query["marker"] = found.next_marker

    def head(self, key: str) -> tuple[Entry, Mapping[str, str]] | None:
        with contextlib.suppress(Absent):
            blob = read_properties(key, self.ask("Get Blob Properties", "HEAD", key).headers)
            return Entry(key, "folder") if blob.is_folder else self._entry(blob), blob.metadata
        return None

    def get(self, key: str, identity: str | None = None, span: range | None = None) -> Iterator[bytes]:
        with explained(self._name, "Get Blob", key):
            etag, chunks = self.client.download(key, span)
            if identity and identity != _quoted(etag):
                raise NotReady("it was replaced")
            yield from chunks

    def put(self, key: str, data: bytes, md5: bytes, metadata: Mapping[str, str]) -> None:
        try:
            self.overwrite(key, data, md5, metadata, _CREATE_ONLY)
        except NameTaken:
            if self.head(key):
                raise
            blocks = _Blocks(self, key, metadata)  # To Azurite's Put Blob, an abandoned upload holds the name.
            if data:
                blocks.add(1, data, md5)
            blocks.commit()

    def overwrite(
        self, key: str, data: bytes, md5: bytes, metadata: Mapping[str, str], condition: Mapping[str, str] = {}
    ) -> None:
        headers = {"x-ms-blob-type": "BlockBlob", **_checked(md5), **_as_headers(metadata), **condition}
        self.ask("Put Blob", "PUT", key, headers, data)

    def begin(self, key: str, metadata: Mapping[str, str], scratch: str) -> Upload:
        return _Blocks(self, key, metadata)

    def delete(self, key: str, identity: str) -> None:
        snapshots = {"x-ms-delete-snapshots": "include"} if self._delete_snapshots else {}
        try:
            self.ask("Delete Blob", "DELETE", key, {"if-match": identity, **snapshots})
        except NotReady:
            if self.head(key):  # A blob that is gone fails the condition too.
                raise

    def purge(self, key: str) -> None:
        with contextlib.suppress(Absent):
            self.ask("Delete Blob", "DELETE", key)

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
        self.client.close()

    def ask(
        self,
        operation: str,
        method: str,
        key: str,
        headers: Mapping[str, str] = {},
        body: bytes | None = None,
        **query: str,
    ) -> Reply:
        with explained(self._name, operation, key):
            return self.client.ask(method, key, query, headers, body)

    def _has_uncommitted_blocks(self, key: str) -> bool:
        return b"<Block>" in self.ask("Get Block List", "GET", key, comp="blocklist", blocklisttype="uncommitted").body

    def _entry(self, blob: Blob) -> Entry:
        return Entry(
            blob.name,
            "file",
            blob.size,
            blob.modified_ns,
            _quoted(blob.etag),
            changed_ns=blob.modified_ns,
            sees_writers=blob.blob_type == "BlockBlob" and self._hides_unfinished_blobs,
            created_ns=blob.created_ns,
        )

    @functools.cached_property
    def _hides_unfinished_blobs(self) -> bool:
        """In a Data Lake account a file is listed from its creation, and grows."""
        try:
            reply = self.client.ask("GET", "", {"restype": "account", "comp": "properties"}, {}, None)
        except Refusal:
            return False
        return reply.headers.get("x-ms-is-hns-enabled", "").lower() != "true"


class _Blocks(Upload):
    """Uncommitted blocks cannot be withdrawn. The service drops them when the name is committed, or in a week."""

    def __init__(self, container: Container, key: str, metadata: Mapping[str, str]) -> None:
        self._container, self._key, self._metadata = container, key, metadata
        self._series = os.urandom(12).hex()  # Two uploads to one name must not mix their blocks.
        self._numbers: set[int] = set()

    def add(self, number: int, data: bytes, md5: bytes) -> bool:
        headers = _checked(md5)
        reply = self._container.ask(
            "Put Block", "PUT", self._key, headers, data, comp="block", blockid=self._id(number)
        )
        self._numbers.add(number)
        return reply.headers.get("content-md5") == headers["content-md5"]

    def commit(self) -> None:
        self.commit_over(_CREATE_ONLY)

    def commit_over(self, condition: Mapping[str, str] = {}) -> None:
        blocks = "".join(f"<Latest>{self._id(number)}</Latest>" for number in sorted(self._numbers))
        document = f'<?xml version="1.0" encoding="utf-8"?><BlockList>{blocks}</BlockList>'.encode()
        headers = {"content-type": "application/xml", **_as_headers(self._metadata), **condition}
        self._container.ask("Put Block List", "PUT", self._key, headers, document, comp="blocklist")

    def _id(self, number: int) -> str:
        return base64.b64encode(f"{self._series}{number:06}".encode()).decode()


def _checked(md5: bytes) -> dict[str, str]:
    return {"content-type": "application/octet-stream", "content-md5": base64.b64encode(md5).decode()}


def _as_headers(metadata: Mapping[str, str]) -> dict[str, str]:
    return {METADATA + name: value for name, value in metadata.items()}


def _quoted(etag: str) -> str:
    """A listing leaves out the quotes that a header has."""
    return '"{}"'.format(etag.strip('"'))
