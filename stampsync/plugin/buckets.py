"""A backend for any object store, built on the few requests that they all share.

Servers that speak the same protocol differ in which conditions they obey, and ignore the rest in silence.
So each condition is tried on a hidden object before a file depends on it.
"""

import contextlib
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager

from msgspec import Struct, structs

from stampsync.plugin.errors import Absent, ConfigError, NameTaken, NotReady, StampsyncError, Unreachable
from stampsync.plugin.payload import Payload, checksum_of
from stampsync.plugin.storage import Claim, Destination, Entry, Source, Store
from stampsync.plugin.text import valid_unicode

_PART_BYTES = 8 << 20
_MOST_PARTS = 10_000
_PARTS_IN_FLIGHT = 4
_MARK = "stampsync_upload"
_WAY_OUT = "; set trust_server = true to accept the risk"


class Damaged(StampsyncError):
    """The server refused bytes that did not match their checksum."""


class Upload(ABC):
    """An object sent in parts. Nobody sees it before `commit`."""

    @abstractmethod
    def add(self, number: int, data: bytes, md5: bytes) -> bool:
        """Send a part, or raise `Damaged`. Say if the reply holds the same MD5. Threads call this at once."""

    @abstractmethod
    def commit(self) -> None:
        """Join the parts by number, or raise `NameTaken`."""

    def close(self) -> None:
        """Drop whatever has not been committed."""


class Bucket(ABC):
    """Requests by whole key. An entry's `path` is its key, and its `identity` is the version."""

    @abstractmethod
    def list(self, prefix: str, page: int | None = None) -> Iterator[Entry]:
        """Yield the keys that start with `prefix`, cut after the next `/`. A folder's key ends in `/`."""

    @abstractmethod
    def head(self, key: str) -> tuple[Entry, Mapping[str, str]] | None:
        """Give an object's entry and metadata."""

    @abstractmethod
    def get(self, key: str, identity: str | None = None) -> Iterator[bytes]:
        """Yield the stored bytes. Raise `Absent`, or `NotReady` if it is another version."""

    @abstractmethod
    def put(self, key: str, data: bytes, md5: bytes, metadata: Mapping[str, str]) -> None:
        """Create an object, or raise `NameTaken` or `Damaged`."""

    @abstractmethod
    def begin(self, key: str, metadata: Mapping[str, str], scratch: str) -> Upload:
        """Start an upload. What `purge` needs to find it after a kill goes in a key that starts with `scratch`."""

    @abstractmethod
    def delete(self, key: str, identity: str) -> None:
        """Delete this version, or raise `NotReady` or `Absent`."""

    @abstractmethod
    def purge(self, key: str) -> None:
        """Remove every trace of one of our hidden objects, if there is any."""

    def can_name(self, key: str) -> bool:
        """Say if a request for this key would reach this key, and no other."""
        return valid_unicode(key) == key and not {"", ".", ".."}.intersection(key.split("/"))

    def close(self) -> None:
        """Let go of connections."""


class BucketStore(Store, Source):
    """The keys under one prefix of a bucket. With `trust_server`, conditions are taken on trust."""

    def __init__(self, location: str, bucket: Bucket, root: str, trust_server: bool = False) -> None:
        if root and not bucket.can_name(root):
            raise ConfigError(f"the path in {location} cannot be used: look for '//', '.' or '..'")
        self.location, self.bucket, self.trust_server = location, bucket, trust_server
        self.prefix = f"{root}/" if root else ""
        self.parts_in_flight = threading.BoundedSemaphore(_PARTS_IN_FLIGHT)
        self._found_out: dict[str, bool] = {}
        self._finding_out = threading.Lock()

    def key(self, path: str) -> str:
        key = self.prefix + path if path else self.prefix[:-1]
        if not self.bucket.can_name(key):
            raise StampsyncError(f"{self.location} cannot hold a file of this name")
        return key

    def list(self, folder: str) -> Iterator[Entry]:
        prefix, exists = f"{self.key(folder)}/" if folder else self.prefix, not folder
        for entry in self.bucket.list(prefix):
            exists, key = True, entry.path
            if not entry.size and (key == prefix or key.endswith("_$folder$")):
                continue  # Consoles and Hadoop make these to stand for a folder.
            if entry.kind == "folder":
                key = key[:-1]
            kind = entry.kind if self.bucket.can_name(key) else "other"
            yield structs.replace(entry, path=key.removeprefix(self.prefix), kind=kind)
        if not exists and self.stat(folder) != Entry(
            folder, "folder"
        ):  # A Data Lake folder exists with no key under it.
            raise Absent(f"there is no folder {self.location}/{folder}")

    def stat(self, path: str) -> Entry | None:
        key = self.key(path) if path or self.prefix else ""
        if key and (found := self.bucket.head(key)):
            return structs.replace(found[0], path=path)
        # Unlike a HEAD, a listing tells a missing key from a missing bucket.
        holds_keys = any(self.bucket.list(key and f"{key}/", page=1))
        return Entry(path, "folder") if holds_keys or not key else None

    def read(self, path: str) -> Iterator[bytes]:
        return self.bucket.get(self.key(path))

    def as_source(self) -> AbstractContextManager[Source]:
        return contextlib.nullcontext(self)

    def read_claimed(self, claim: Claim) -> Iterator[bytes]:
        return self.bucket.get(self.key(claim.entry.path), claim.entry.identity)

    def remove(self, claim: Claim) -> None:
        key, identity = self.key(claim.entry.path), claim.entry.identity
        if not self.finds(self._obeys_conditional_delete):
            raise StampsyncError(f"the server ignores conditional deletes, so a newer upload could be lost{_WAY_OUT}")
        if self.trust_server and (found := self.bucket.head(key)) and found[0].identity != identity:
            raise NotReady("it was replaced")
        with contextlib.suppress(Absent):
            self.bucket.delete(key, identity)

    def as_destination(self, owner: str, files: int) -> AbstractContextManager[Destination]:
        return contextlib.nullcontext(_Delivery(self, f"{self.prefix}.stampsync-{owner}-"))

    def sweep(self, owner: str) -> None:
        for entry in self.bucket.list(f"{self.prefix}.stampsync-{owner}-"):
            self.bucket.purge(entry.path)

    def close(self) -> None:
        self.bucket.close()

    def finds(self, probe: Callable[[], bool]) -> bool:
        """Give a probe's answer, asking the server only once."""
        with self._finding_out:
            if probe.__name__ not in self._found_out:
                self._found_out[probe.__name__] = self.trust_server or probe()
            return self._found_out[probe.__name__]

    def _obeys_conditional_delete(self) -> bool:
        key = f"{self.prefix}.stampsync-probe"  # Always the same, so the next probe clears up after a killed one.
        try:
            with contextlib.suppress(NameTaken):
                self.bucket.put(key, b"probe", _md5(b"probe"), {})
            try:
                return _raises(NotReady, self.bucket.delete, key, '"0x0"')
            finally:
                self.bucket.purge(key)
        except Unreachable:
            raise
        except StampsyncError as error:
            raise StampsyncError(f"cannot try the server's conditional delete ({error}){_WAY_OUT}") from error


class _Staged(Struct):
    """A small file's `data`, or a large one's `upload` to `key`, which is hidden if the final name was taken."""

    key: str
    payload: Payload
    metadata: Mapping[str, str]
    data: bytes = b""
    upload: Upload | None = None


class _Delivery(Destination):
    def __init__(self, store: BucketStore, scratch: str) -> None:
        self._store, self._bucket, self._scratch = store, store.bucket, scratch

    def stage(self, path: str, payload: Payload) -> _Staged:
        metadata = {_MARK: os.urandom(12).hex(), "stampsync_modified_ns": str(payload.modified_ns)}
        staged = _Staged(self._store.key(path), payload, metadata)
        if payload.size <= _PART_BYTES:
            self._store.finds(self._checks_whole_objects)  # Now, so that `stampsync check` meets any refusal.
            staged.data = b"".join(payload)
            return staged
        if self._bucket.head(staged.key):  # Parts belong to one key, and the final one is not known yet.
            staged.key = self._hidden_key()
        staged.upload = self._send(staged.key, payload, metadata)
        return staged

    def publish(self, staged: _Staged, path: str) -> None:
        key, size = self._store.key(path), staged.payload.size
        if (self._store.trust_server or staged.upload) and self._bucket.head(key):
            raise NameTaken(f"{path} exists")
        if staged.upload and key == staged.key:
            self._create(key, staged, staged.upload.commit)
        elif staged.upload:
            self._publish_copy(staged, staged.upload, key)
        elif self._store.finds(self._checks_whole_objects) or not size:
            self._create(key, staged, lambda: self._bucket.put(key, staged.data, _md5(staged.data), staged.metadata))
        else:  # A part's MD5 comes back in the reply, while the object is still unseen.
            with contextlib.closing(self._send(key, Payload([staged.data], size, "md5"), staged.metadata)) as upload:
                self._create(key, staged, upload.commit)
        with contextlib.suppress(StampsyncError):  # It is delivered; a sweep takes what is left.
            self.discard(staged)

    def discard(self, staged: _Staged) -> None:
        staged.data = b""
        if staged.upload:
            staged.upload.close()
        if staged.key.startswith(self._scratch):
            self._bucket.purge(staged.key)

    def _publish_copy(self, staged: _Staged, hidden: Upload, key: str) -> None:
        if not staged.key.startswith(self._scratch):
            raise NotReady("another writer took its name during the upload")
        if not self._bucket.head(staged.key):
            self._create(staged.key, staged, hidden.commit)
        again = Payload(self._bucket.get(staged.key), staged.payload.size, staged.payload.checksum.partition(":")[0])
        with contextlib.closing(self._send(key, again, staged.metadata)) as upload:
            if again.checksum != staged.payload.checksum:
                raise StampsyncError("the copy, read back, differs from the source")
            self._create(key, staged, upload.commit)

    def _create(self, key: str, staged: _Staged, request: Callable[[], None]) -> None:
        try:
            request()
        except Unreachable:
            raise
        except StampsyncError:  # If the reply to a write is lost, its retry collides with our own object.
            if not (found := self._bucket.head(key)):
                raise
            if found[1].get(_MARK) != staged.metadata[_MARK]:
                raise NameTaken(f"{key} exists") from None

    def _send(self, key: str, payload: Payload, metadata: Mapping[str, str]) -> Upload:
        from concurrent.futures import Future, ThreadPoolExecutor

        checked = self._store.finds(self._checks_parts)
        upload = self._bucket.begin(key, metadata, self._hidden_key())

        def add(number: int, data: bytes) -> None:
            try:
                if not upload.add(number, data, _md5(data)) and not checked:
                    raise StampsyncError("the server neither checks nor confirms the checksum of what it was sent")
            finally:
                self._store.parts_in_flight.release()

        with contextlib.ExitStack() as on_failure:
            on_failure.callback(_raises, StampsyncError, upload.close)
            with ThreadPoolExecutor(_PARTS_IN_FLIGHT) as threads:
                sending: list[Future[None]] = []
                for number, data in enumerate(payload.blocks(max(_PART_BYTES, -(-payload.size // _MOST_PARTS))), 1):
                    sending = [part for part in sending if not part.done() or part.result()]  # This raises early.
                    self._store.parts_in_flight.acquire()
                    sending.append(threads.submit(add, number, data))
                for part in sending:
                    part.result()
            on_failure.pop_all()
        return upload

    def _hidden_key(self) -> str:
        return self._scratch + os.urandom(8).hex()

    def _checks_whole_objects(self) -> bool:
        with self._taken_key() as key:
            _demand_refusal(self._bucket.put, key, b"other", _md5(b"other"), {})
            self._bucket.purge(key)
            return _raises(Damaged, self._bucket.put, key, b"probe", _md5(b"other"), {})

    def _checks_parts(self) -> bool:
        with self._taken_key() as key, contextlib.closing(self._bucket.begin(key, {}, self._hidden_key())) as upload:
            checked = _raises(Damaged, upload.add, 1, b"probe", _md5(b"other"))
            upload.add(1, b"other", _md5(b"other"))
            _demand_refusal(upload.commit)
            return checked

    @contextlib.contextmanager
    def _taken_key(self) -> Iterator[str]:
        key = self._hidden_key()
        _raises(NameTaken, self._bucket.put, key, b"probe", _md5(b"probe"), {})
        try:
            yield key
        finally:
            self._bucket.purge(key)


def _demand_refusal(overwrite: Callable[..., object], *arguments: object) -> None:
    if not _raises(NameTaken, overwrite, *arguments):
        raise StampsyncError(f"the server ignores create-only writes, so a file could be overwritten{_WAY_OUT}")


def _raises(kind: type[StampsyncError], request: Callable[..., object], *arguments: object) -> bool:
    try:
        request(*arguments)
    except kind:
        return True
    return False


def _md5(data: bytes) -> bytes:
    return bytes.fromhex(checksum_of([data], "md5").removeprefix("md5:"))
