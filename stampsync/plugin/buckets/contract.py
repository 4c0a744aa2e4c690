"""The requests that an object store must offer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

from stampsync.plugin.errors import StampsyncError
from stampsync.plugin.payload import checksum_of
from stampsync.plugin.storage import Entry
from stampsync.plugin.text import valid_unicode

PART_BYTES = 8 << 20
"""A larger object travels in parts."""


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

    def commit_over(self) -> None:
        """Only if the bucket `can_overwrite`: join the parts in place of any object that is there."""
        raise NotImplementedError

    def close(self) -> None:
        """Drop whatever has not been committed."""


class Bucket(ABC):
    """Requests by whole key. An entry's `path` is its key, and its `identity` is the version."""

    reads_spans = False
    """True if `get` takes a `span`, which may reach past the end. A large object then comes on several connections."""
    can_overwrite = False
    """True if it has `overwrite`, and its uploads have `commit_over`. Only a step's output is ever replaced."""

    @abstractmethod
    def list(self, prefix: str, page: int | None = None) -> Iterator[Entry]:
        """Yield the keys that start with `prefix`, cut after the next `/`. A folder's key ends in `/`.

        Raise `Unreachable` only if no prefix could be listed.
        """

    @abstractmethod
    def head(self, key: str) -> tuple[Entry, Mapping[str, str]] | None:
        """Give an object's entry and metadata."""

    @abstractmethod
    def get(self, key: str, identity: str | None = None, span: range | None = None) -> Iterator[bytes]:
        """Yield the stored bytes, or those in `span`. Raise `Absent`, or `NotReady` for another version."""

    @abstractmethod
    def put(self, key: str, data: bytes, md5: bytes, metadata: Mapping[str, str]) -> None:
        """Create an object, or raise `NameTaken` or `Damaged`."""

    def overwrite(self, key: str, data: bytes, md5: bytes, metadata: Mapping[str, str]) -> None:
        """As `put`, in place of any object that is there."""
        raise NotImplementedError

    @abstractmethod
    def begin(self, key: str, metadata: Mapping[str, str], scratch: str) -> Upload:
        """Start an upload. What `purge` needs to find it after a kill goes in a key that starts with `scratch`."""

    @abstractmethod
    def delete(self, key: str, identity: str) -> None:
        """Delete this version, or raise `NotReady` or `Absent`."""

    @abstractmethod
    def purge(self, key: str) -> None:
        """Remove every trace of one of our hidden objects, if there is any."""

    def check_finished(self, key: str, entry: Entry) -> None:
        """Raise `NotReady` for a listed object whose upload may still be going on."""

    def can_name(self, key: str) -> bool:
        """Say if a request for this key would reach this key, and no other."""
        return valid_unicode(key) == key and not {"", ".", ".."}.intersection(key.split("/"))

    def close(self) -> None:
        """Let go of connections."""


def md5_of(data: bytes) -> bytes:
    return bytes.fromhex(checksum_of([data], "md5").removeprefix("md5:"))
