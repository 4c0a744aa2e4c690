"""Markers and checksum files: waiting for them, believing them once, and removing them after their files."""

import math
from collections.abc import Iterable, Iterator

from stampsync.catalog.scan import Scan, Scope
from stampsync.engine.move.notes import SourceNotes
from stampsync.engine.move.recorder import Recorder
from stampsync.plugin import Absent, Entry, NotReady, StampsyncError, checksum_of
from stampsync.rules.sidecars import Sidecar, Sums

STALE_AFTER_NS = 3600 * 10**9
_LARGEST_CHECKSUM_FILE = 16 << 20


def version_of(entry: Entry) -> str:
    return f"{entry.identity}@{entry.changed_ns}"


def spelling_key(path: str) -> str:
    """A sidecar is found in any letter case, in its own folder."""
    folder, slash, name = path.rpartition("/")
    return folder + slash + name.casefold()


def _changed(entry: Entry) -> int:
    return entry.changed_ns or entry.modified_ns


class PairedScope(Scope, frozen=True):
    """Files that come with all of their sidecars, as those are spelt, and sidecars with all of their files."""


class Sidecars:
    def __init__(self, recorder: Recorder, verdicts: SourceNotes, scope: Scope | None) -> None:
        self._feed, self._route, self._uses_on_record = recorder.feed, recorder.id, recorder.run.ledger.sidecar_uses
        self._verdicts = verdicts
        self._kinds = recorder.feed.sidecars
        self._paired = list(scope.paths) if isinstance(scope, PairedScope) else None
        self._needed: dict[str, int] = {}
        self._unsaved: list[tuple[str, str, str, str]] = []
        self._uses: dict[tuple[str, str], tuple[dict[str, str], int | None]] = {}
        self._sums: tuple[tuple[str, str], Sums] | None = None
        self._spellings: dict[str, list[str]] = {}
        self._learn_spellings(self._paired or ())
        self._listed: set[str] = set()
        self._listed_again: set[str] = set()
        self._oldest_left: dict[str, float] = {}

    def is_sidecar(self, path: str) -> bool:
        return any(kind.matches(path) for kind in self._kinds)

    def need(self, path: str, change: int = 1) -> None:
        """Count the files that a sidecar still has to speak for."""
        for sidecar in self._paths_for(path):
            if count := self._needed.pop(sidecar, 0) + change:
                self._needed[sidecar] = count

    def find(self, file: Entry, file_path: str) -> list[Entry]:
        """Give the file's sidecars, the checksum file last, or raise NotReady."""
        found = []
        for kind in self._kinds:
            what = "marker" if kind is self._feed.marker else "checksum file"
            paths = kind.paths_for(file_path)
            path, sidecar = paths[0], next(filter(None, map(self._stat, paths)), None)
            if sidecar is None or sidecar.kind != "file":
                raise NotReady(f"its {what} {path.rpartition('/')[2]} has not come")
            if why := self._staleness(kind, sidecar, file, file_path):
                self.need(file_path, -1)
                raise NotReady(f"its {what} {path.rpartition('/')[2]} is stale: {why}")
            found.append(sidecar)
        return found

    def of_claimed(self, path: str) -> list[Entry]:
        """Give a claimed file's checksum file, unless that may speak for a newer file of its name."""
        kind = self._feed.checksum_file
        sidecar = self._stat(kind.paths_for(path)[0]) if kind and not self._feed.source.stat(path) else None
        return [sidecar] if sidecar and sidecar.kind == "file" else []

    def check(self, file: Entry, path: str, sidecar: Entry) -> tuple[str | None, str | None]:
        """Compare a file with its checksum file. Say how they differ, or else give the checksum."""
        versions = f"{version_of(file)} {version_of(sidecar)}"
        if reason := self._verdicts.get(path, versions):  # Otherwise each pass would read it again.
            return reason, None
        reason, checksum = self._compare(file, path, sidecar)
        if reason:
            self._verdicts.put(path, versions, reason)
        return reason, checksum

    def let_go(self, file: Entry, path: str, sidecars: list[Entry]) -> None:
        self._unsaved += [(one.path, version_of(one), path, file.identity) for one in sidecars]

    def save(self) -> None:
        unsaved, self._unsaved = self._unsaved, []
        self._uses_on_record.add(self._route, unsaved)

    def remove_spent(self, scope: Scope | None) -> Iterator[tuple[str, Exception]]:
        """Remove the used sidecars whose files have all gone. Yield those that could not be."""
        forgotten = []
        with self._feed.source.as_source() as source:
            for path, used_versions in self._uses_on_record.all(self._route, self._paired).items():
                if path.casefold() in self._needed or (scope and not scope.covers(path)):
                    continue
                try:
                    if (sidecar := self._feed.source.stat(path)) and version_of(sidecar) in used_versions:
                        if self._feed.keep_source or self._has_unseen_file(sidecar):
                            continue
                        source.remove(source.claim(sidecar, None))
                    forgotten.append(path)
                except (Absent, NotReady):
                    continue
                except (StampsyncError, OSError) as error:
                    yield path, error
            source.flush()  # One that came back after it was forgotten would be believed again.
        self._uses_on_record.forget(self._route, forgotten)

    def _has_unseen_file(self, sidecar: Entry) -> bool:
        """A file can land after its folder was listed, and still before the marker that it shares with others."""
        shared = [kind for kind in self._kinds if "name" not in kind.template.fields and kind.matches(sidecar.path)]
        folder = sidecar.path.rpartition("/")[0]
        if shared and folder not in self._listed_again:
            self._listed_again.add(folder)
            deep = any(kind.reaches_down for kind in shared)
            for file in Scan(self._feed.source, lambda one: deep and self._feed.selection.enters(one)).under(folder):
                if self._is_data(file):
                    for path in self._paths_for(file.path):
                        self._oldest_left[path] = min(_changed(file), self._oldest_left.get(path, math.inf))
        oldest = self._oldest_left.get(sidecar.path.casefold(), math.inf)
        # With no listing before, a newer file that is still being written was not counted as needing it.
        return oldest <= _changed(sidecar) if self._paired is None else oldest < math.inf

    def _paths_for(self, path: str) -> list[str]:
        return [sidecar.casefold() for kind in self._kinds for sidecar in kind.paths_for(path)]

    def _is_data(self, entry: Entry) -> bool:
        if entry.kind != "file" or entry.path.rpartition("/")[2].startswith(".") or self.is_sidecar(entry.path):
            return False
        return self._feed.selection.match(entry.path) is not None

    def _stat(self, path: str) -> Entry | None:
        """Find a sidecar in any letter case."""
        if found := self._feed.source.stat(path):
            return found
        folder = path.rpartition("/")[0]
        if self._paired is None and folder not in self._listed:
            self._learn_spellings(entry.path for entry in self._feed.source.list(folder))
            self._listed.add(folder)
        # A watcher also knows spellings that have gone since.
        return next(filter(None, map(self._feed.source.stat, self._spellings.get(spelling_key(path), ()))), None)

    def _learn_spellings(self, paths: Iterable[str]) -> None:
        for path in filter(self.is_sidecar, paths):
            self._spellings.setdefault(spelling_key(path), []).append(path)

    def _staleness(self, kind: Sidecar, sidecar: Entry, file: Entry, path: str) -> str | None:
        key = (sidecar.path, version_of(sidecar))
        released, first_use = self._uses.get(key) or self._uses_on_record.of(self._route, *key)
        if kind.per_folder:
            self._uses[key] = (released, first_use)
        if released.get(path) == file.identity:  # Our own claim and release may have moved its ctime since.
            return None
        changed = _changed(file)
        if first_use is not None and (changed > first_use or path in released):
            return "it was already used"
        ages = (
            changed - _changed(sidecar),
            min(changed, file.modified_ns) - sidecar.modified_ns,
        )
        return "it is over an hour older than the file" if max(ages) > STALE_AFTER_NS else None

    def _compare(self, file: Entry, path: str, sidecar: Entry) -> tuple[str | None, str | None]:
        kind = self._feed.checksum_file
        assert kind is not None
        if sidecar.size > _LARGEST_CHECKSUM_FILE:
            return f"its checksum file is over {_LARGEST_CHECKSUM_FILE >> 20} MiB", None
        with self._feed.source.as_source() as source:
            key = (sidecar.path, version_of(sidecar))
            if self._sums is None or self._sums[0] != key:
                self._sums = (key, kind.parse(b"".join(source.read_claimed(source.claim(sidecar, None)))))
            try:
                expected = kind.pick(self._sums[1], path.rpartition("/")[2])
            except StampsyncError as error:
                return str(error), None
            actual = checksum_of(source.read_claimed(source.claim(file, None)), kind.algorithm)
        if actual not in expected:
            return f"its checksum is {actual}, and its checksum file says {min(expected).partition(':')[2]}", None
        return None, actual
