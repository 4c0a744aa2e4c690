"""Walking a store."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TypeVar

from msgspec import Struct

from stampsync.plugin import Absent, Entry, StampsyncError, Store, Unreachable, explain, hideout_date

Item = TypeVar("Item")
DEEPEST = 64


class Scope(Struct, frozen=True):
    """The part of a source that a pass looks at, when it is not the whole."""

    paths: Collection[str] = ()
    """Files, or folders with all that is under them."""
    folders: Collection[str] = ()
    """Folders whose own files are wanted."""

    def covers(self, path: str) -> bool:
        return path in self.paths or path.rpartition("/")[0] in self.folders or _is_under(path, self.paths)


class Scan:
    """Yields all but folders and hidden names. In each folder, files that an earlier run claimed come first."""

    def __init__(
        self,
        store: Store,
        enter: Callable[[str], bool] = lambda folder: True,
        list_folder: Callable[[str], Iterable[Entry]] | None = None,
    ) -> None:
        self._store, self._enter, self._list_folder = store, enter, list_folder or store.list
        self.hideouts: list[str] = []
        self.unreadable: dict[str, str] = {}
        """Folders that could not be listed, and why."""

    def all(self) -> Iterator[Entry]:
        try:
            yield from self._list("", deep=True)
        except (Absent, OSError) as error:
            raise Unreachable(f"{self._store.location} is unreachable: {explain(error)}") from error

    def under(self, folder: str) -> Iterator[Entry]:
        return self._folder(folder, deep=True)

    def some(self, scope: Scope) -> Iterator[Entry]:
        for folder in sorted(scope.folders):
            yield from self._folder(folder, deep=False)
        walked: set[str] = set()
        for path in sorted(scope.paths):
            if _is_under(path, walked):
                continue
            entry = self._stat(path)
            if entry and entry.kind == "folder":
                walked.add(path)
                yield from self._folder(path, deep=True) if self._enter(path) else ()
            elif entry and path.rpartition("/")[0] not in scope.folders:
                yield entry

    def _stat(self, path: str) -> Entry | None:
        try:
            return self._store.stat(path)
        except OSError as error:
            self.unreadable[path] = explain(error)
            return None

    def _folder(self, folder: str, *, deep: bool) -> Iterator[Entry]:
        try:
            if folder.count("/") >= DEEPEST:
                raise StampsyncError(f"it lies more than {DEEPEST} folders deep")
            yield from self._list(folder, deep=deep)
        except Absent:
            pass
        except Unreachable:
            raise
        except (StampsyncError, OSError) as error:
            self.unreadable[folder] = explain(error)

    def _list(self, folder: str, *, deep: bool) -> Iterator[Entry]:
        subfolders, start = [], len(folder) + bool(folder)
        for entry in self._list_folder(folder):
            if not entry.path.startswith(".", start):
                if entry.kind != "folder":
                    yield entry
                elif deep and self._enter(entry.path):
                    subfolders.append(entry.path)
            elif (
                entry.kind == "folder"
                and hideout_date(entry.path[start:])
                and not hideout_date(folder.rpartition("/")[2])
            ):
                self.hideouts.append(entry.path)
                yield from self._folder(entry.path, deep=False)
        for subfolder in subfolders:
            yield from self._folder(subfolder, deep=True)


def _is_under(path: str, folders: Collection[str]) -> bool:
    while folders and path:
        path = path.rpartition("/")[0]
        if path in folders:
            return True
    return False


def in_chunks(items: Iterable[Item], size: int = 500) -> Iterator[list[Item]]:
    rest = iter(items)
    while chunk := list(itertools.islice(rest, size)):
        yield chunk
