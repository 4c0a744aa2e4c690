"""Reading the archives back, against the ledger."""

import contextlib
import datetime as dt
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal, get_args

from msgspec import Struct

from stampsync.catalog.locations import located, prefix_of
from stampsync.catalog.reachable import require_mounted
from stampsync.catalog.scan import Scan, in_chunks
from stampsync.engine.context import Observer
from stampsync.engine.watchdog import Watchdog
from stampsync.ledger.arrivals import Recorded
from stampsync.ledger.history import Search
from stampsync.local import LocalStore
from stampsync.local.lock import Stopped
from stampsync.plugin import Absent, Entry, LedgerError, StampsyncError, Store, Unreachable, checksum_of, in_order
from stampsync.query.context import Query
from stampsync.rules.dates import Dates, folder_date, path_date
from stampsync.rules.names import unversioned

Verdict = Literal["intact", "changed", "absent", "unrecorded", "failed"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
_MOST_OPEN, _MOST_REMEMBERED = 128, 250_000
_BATCH_BYTES, _WORTH_A_THREAD = 8 << 20, 32 << 10


class Finding(Struct, omit_defaults=True, gc=False):
    event: Verdict
    destination: str
    feed: str | None = None
    date: str | None = None
    size: int | None = None
    checksum: str | None = None
    """As recorded."""
    reason: str | None = None


def verify_all(query: Query, dates: Dates | None, observer: Observer) -> Iterator[Finding]:
    places = query.by_destination()
    for feed in query.configured if query.config.path or not places else ():
        places.setdefault(feed.destination.location, [])  # With the ledger lost, all that it holds is unrecorded.
    for location, routes in places.items():
        watchdog = Watchdog(query.config.patience)
        watchdog.beat(location)
        try:
            yield from watchdog.each(_Verification(query, dates, observer, watchdog).of(location, routes))
        except LedgerError:
            raise
        except (StampsyncError, OSError) as error:
            yield Finding("failed", location, reason=query.explain(error))
        if watchdog.has_stuck_threads:
            query.leave_stores_open()


class _Verification:
    def __init__(self, query: Query, dates: Dates | None, observer: Observer, watchdog: Watchdog) -> None:
        self._query, self._dates, self._observer, self._watchdog = query, dates, observer, watchdog

    def of(self, location: str, routes: list[int]) -> Iterator[Finding]:
        store = self._query.destination(location)
        search = Search(routes, (self._dates.first, self._dates.last) if self._dates else None)
        size = self._query.history.size(search)
        require_mounted(self._query.ledger, store)
        if store.stat("") is None:
            if next(self._query.history.copies(search), None):
                raise Unreachable("it is unreachable, as the folder itself is not there; is it mounted?")
            return
        self._observer.planned(size or 0)
        intact: set[str] = set()
        for finding in self._read_all(store, self._query.history.copies(search)):
            if finding.event == "intact" and len(intact) < _MOST_REMEMBERED:
                intact.add(finding.destination)
            yield finding
        yield from self._unrecorded(store, intact)

    def _read_all(self, store: Store, copies: Iterable[Recorded]) -> Iterator[Finding]:
        workers = self._query.config.workers or store.workers
        on_own_disk = isinstance(store, LocalStore) and store.is_on_own_disk()

        def start(batch: list[Recorded]) -> Callable[[], list[Finding]]:
            read = partial(self._read_batch, store, batch)
            # A disk fetches a batch's small files together, and threads would only fight over the GIL.
            is_small = sum(copy.size for copy in batch) < len(batch) * _WORTH_A_THREAD
            return read if on_own_disk and is_small else pool.submit(read).result

        with ThreadPoolExecutor(workers) as pool:
            try:
                batches = _batches(copies, _MOST_OPEN // workers if store.local_path else 1)
                for findings in in_order(map(start, batches), 4 * workers + 1):
                    yield from findings
            except BaseException:
                self._watchdog.stop.set()  # Or else the error would wait for each large file to be read to its end.
                raise

    def _read_batch(self, store: Store, batch: list[Recorded]) -> list[Finding]:
        findings, prefix, routes = [], prefix_of(store), self._query.all_routes
        paths = [copy.path for copy in batch]
        with contextlib.closing(store.read_all(paths)) as replies:
            for copy, path, read in zip(batch, paths, replies, strict=True):
                verdict, reason = self._judge(copy, read)
                feed = routes[copy.route].feed
                findings.append(Finding(verdict, prefix + path, feed, copy.date, copy.size, copy.checksum, reason))
        return findings

    def _judge(self, copy: Recorded, read: Callable[[], Iterator[bytes]]) -> tuple[Verdict, str | None]:
        size = 0

        def chunks() -> Iterator[bytes]:
            nonlocal size
            self._watchdog.beat()
            for chunk in read():
                self._watchdog.beat()
                size += len(chunk)
                self._observer.advanced(len(chunk))
                yield chunk

        try:
            checksum = checksum_of(chunks(), copy.checksum.partition(":")[0])
        except Absent:
            return "absent", None
        except (Unreachable, Stopped):
            raise
        except (StampsyncError, OSError) as error:
            return "failed", self._query.explain(error)
        if size != copy.size:
            return "changed", f"its size is {size:,}, and was {copy.size:,}"
        return ("intact", None) if checksum == copy.checksum else ("changed", f"its checksum is now {checksum}")

    def _unrecorded(self, store: Store, intact: set[str]) -> Iterator[Finding]:
        """Locations that are known to be `intact` need no second look."""
        query = self._query
        routes = [route.id for route in query.all_routes.values() if route.destination == store.location]
        # Other feeds' folders, and our own files, may lie inside this one.
        others = {place for route in query.all_routes.values() for place in (route.source, route.destination)}
        others |= query.config.places

        def enter(folder: str) -> bool:
            date = folder_date(folder)
            return located(store, folder) not in others and (date is None or self._is_asked(date))

        def list_folder(folder: str) -> Iterator[Entry]:
            self._watchdog.beat()
            if not isinstance(store, LocalStore):
                return store.list(folder)
            prefix = f"{located(store, folder)}/"
            return store.list(folder, lambda name: prefix + name not in intact)

        scan = Scan(store, enter, list_folder)
        for entries in in_chunks(scan.all()):
            self._watchdog.beat()
            # A running delivery has an intent before it has a name, and a row before it loses the intent.
            known = {one.path for _, some in query.ledger.files.open_intents(routes) for one in some}
            names = [name for entry in entries for name in unversioned(entry.path)]
            known |= {row.path for row in query.ledger.files.named(routes, names)}
            for entry in entries:
                if entry.path in known or (location := located(store, entry.path)) in others:
                    continue
                if self._is_asked(path_date(entry.path, dt.MAXYEAR)):
                    yield Finding("unrecorded", location, size=entry.size)
        for folder, reason in scan.unreadable.items():
            yield Finding("failed", located(store, folder), reason=f"the folder cannot be read: {reason}")

    def _is_asked(self, date: dt.date | None) -> bool:
        return self._dates is None or (date is not None and date in self._dates)


def _batches(copies: Iterable[Recorded], most_files: int) -> Iterator[list[Recorded]]:
    batch: list[Recorded] = []
    size = 0
    for copy in copies:
        batch.append(copy)
        size += copy.size
        if len(batch) >= most_files or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
