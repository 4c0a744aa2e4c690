"""The keys under one prefix of a bucket: listing them, and taking them as a source."""

import contextlib
import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager

from msgspec import structs

from stampsync.plugin.buckets import rights
from stampsync.plugin.buckets.contract import PART_BYTES, Bucket
from stampsync.plugin.buckets.delivery import PARTS_IN_FLIGHT, Delivery
from stampsync.plugin.buckets.overlap import RequestThreads, ahead
from stampsync.plugin.buckets.probes import Probes, try_to_purge
from stampsync.plugin.errors import Absent, ConfigError, NotReady, StampsyncError, Unreachable
from stampsync.plugin.storage import Claim, Destination, Entry, Replies, Source, Store, Use

_SPAN_BYTES, _SPANS_IN_FLIGHT = 5 << 20, 3


class _Fetched(Claim):
    chunks: Sequence[bytes] = ()


class BucketStore(Store, Source):
    """With `trust_server`, the server is assumed to obey conditions."""

    batch_files = 128
    batch_bytes = 4 << 20

    def __init__(self, location: str, bucket: Bucket, root: str, trust_server: bool = False) -> None:
        if root and not bucket.can_name(root):
            raise ConfigError(f"the path in {location} cannot be used: look for '//', '.' or '..'")
        self.location, self.bucket = location, bucket
        self.prefix = f"{root}/" if root else ""
        self._hidden = f"{self.prefix}.stampsync-"
        self._probes = Probes(bucket, trust_server)
        self._parts_in_flight = threading.BoundedSemaphore(PARTS_IN_FLIGHT)
        self._reading_ahead, self._threads = threading.Lock(), RequestThreads()

    def key(self, path: str) -> str:
        key = self.prefix + path if path else self.prefix[:-1]
        if not self.bucket.can_name(key):
            raise StampsyncError(f"{self.location} cannot hold a file of this name")
        return key

    def list(self, folder: str) -> Iterator[Entry]:
        prefix, exists = f"{self.key(folder)}/" if folder else self.prefix, not folder
        for entry in self.bucket.list(prefix) if folder else self._list_root():
            exists, key = True, entry.path
            if not entry.size and (key == prefix or key.endswith("_$folder$")):
                continue  # Consoles and Hadoop make these to stand for a folder.
            if entry.kind == "folder":
                key = key[:-1]
            kind = entry.kind if self.bucket.can_name(key) else "other"
            yield structs.replace(entry, path=key.removeprefix(self.prefix), kind=kind)
        # A Data Lake folder exists with no key under it.
        if not exists and self.stat(folder) != Entry(folder, "folder"):
            raise Absent(f"there is no folder {self.location}/{folder}")

    def stat(self, path: str) -> Entry | None:
        if not path:
            return self._stat_root()
        if found := self.bucket.head(key := self.key(path)):
            return structs.replace(found[0], path=path)
        # Unlike a HEAD, a listing tells a missing key from a missing bucket.
        return Entry(path, "folder") if any(self.bucket.list(f"{key}/", page=1)) else None

    def read(self, path: str) -> Iterator[bytes]:
        return self.bucket.get(self.key(path))

    def as_source(self) -> AbstractContextManager[Source]:
        return contextlib.nullcontext(self)

    def claim(self, entry: Entry, hideout: str | None) -> Claim:
        self.bucket.check_finished(self.key(entry.path), entry)
        return Claim(entry)

    def claim_all(self, wanted: Sequence[tuple[Entry, str | None]]) -> Replies[Claim]:
        return self._threads.at_once(self._fetch_if_small, [entry for entry, _ in wanted])

    def read_claimed(self, claim: Claim) -> Iterator[bytes]:
        entry = claim.entry
        if isinstance(claim, _Fetched):
            return iter(claim.chunks)
        if entry.size > PART_BYTES and self.bucket.reads_spans:
            return self._read_in_spans(entry)
        return self.bucket.get(self.key(entry.path), entry.identity)

    def remove(self, claim: Claim) -> None:
        key, identity = self.key(claim.entry.path), claim.entry.identity
        self._probes.demand_conditional_delete(self._hidden)
        if self._probes.trusted and (found := self.bucket.head(key)) and found[0].identity != identity:
            raise NotReady("it was replaced")
        with contextlib.suppress(Absent):
            self.bucket.delete(key, identity)

    def remove_all(self, claims: Sequence[Claim]) -> Replies[None]:
        return self._threads.at_once(self.remove, claims)

    def as_destination(self, owner: str, files: int) -> AbstractContextManager[Destination]:
        delivery = Delivery(
            self.bucket, self.key, self._scratch(owner), self._probes, self._parts_in_flight, self._threads
        )
        return contextlib.nullcontext(delivery)

    def sweep(self, owner: str) -> None:
        for entry in self._list_root(self._scratch(owner)):
            if not try_to_purge(self.bucket, entry.path):
                break

    def examine(self, use: Use) -> Iterator[str]:
        if use == "source":
            yield from rights.of_source(self.bucket, self._hidden, self._probes.trusted)
        elif use == "destination":
            yield from rights.of_destination(self.bucket, self._scratch("check"), self._probes.trusted)

    def close(self) -> None:
        self._threads.close()
        self.bucket.close()

    def _scratch(self, owner: str) -> str:
        return f"{self._hidden}{owner}-"

    def _list_root(self, prefix: str = "", page: int | None = None) -> Iterator[Entry]:
        """A refusal here, unlike one for a folder, is a refusal of the whole store."""
        try:
            yield from self.bucket.list(prefix or self.prefix, page)
        except StampsyncError as error:
            raise Unreachable(str(error)) from None

    def _stat_root(self) -> Entry | None:
        if any(self._list_root(page=1)) or not self.prefix:
            return Entry("", "folder")
        try:
            found = self.bucket.head(self.key(""))
        except Unreachable:
            raise
        except StampsyncError:  # Rights to all that is under the root do not cover the root's own name.
            return None
        return structs.replace(found[0], path="") if found else None

    def _fetch_if_small(self, entry: Entry) -> Claim:
        claim = self.claim(entry, None)
        return _Fetched(entry, chunks=tuple(self.read_claimed(claim))) if entry.size <= PART_BYTES else claim

    def _read_in_spans(self, entry: Entry) -> Iterator[bytes]:
        # The last span asks for a byte too many, so that an object longer than its listing is not cut short unnoticed.
        key, bounds = self.key(entry.path), [*range(0, entry.size, _SPAN_BYTES), entry.size + 1]
        spans = itertools.starmap(range, itertools.pairwise(bounds))
        with contextlib.ExitStack() as held:
            # Several files are several connections already, and each span in flight costs memory.
            if is_first := self._reading_ahead.acquire(blocking=False):
                held.callback(self._reading_ahead.release)
            in_flight = _SPANS_IN_FLIGHT if is_first else 1
            for chunks in ahead(lambda span: tuple(self.bucket.get(key, entry.identity, span)), spans, in_flight):
                yield from chunks
