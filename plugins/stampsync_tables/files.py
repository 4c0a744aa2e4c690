"""A job's files, fetched and opened as sheets. A zip has a sheet for each member, and is used whole or not at all."""

import contextlib
import os
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path

from stampsync.plugin import Absent, Delivered, Member, Parked, Unreadable, printable
from stampsync_tables.options import Options
from stampsync_tables.sheets import Sheet
from stampsync_tables.text import Malformed


class FileSheet(Sheet):
    def __init__(self, file: Delivered, member: Member, options: Options) -> None:
        super().__init__(member, options, file.values)
        self.file = file


Faults = dict[FileSheet, Malformed]


class Files(contextlib.ExitStack):
    """Each is fetched when it is first needed, and stays at hand until this is closed."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self._paths: dict[str, Path] = {}
        self._members: dict[str, list[Member]] = {}

    def members(self, file: Delivered) -> list[Member]:
        if file.key not in self._members:
            try:
                stat = (path := self._path(file)).stat()
                if (stat.st_size, stat.st_mtime_ns) != (file.size, file.modified_ns):
                    file.require_unchanged(path)
                contents = file.contents(path, self.options.members)
                self._members[file.key] = self.enter_context(contents)
            except (Absent, FileNotFoundError):
                raise Malformed("it is no longer in the archive") from None
            except Unreadable as error:
                raise Malformed(str(error)) from None
        return self._members[file.key]

    def sheets_of(self, file: Delivered) -> list[FileSheet]:
        return [FileSheet(file, member, self.options) for member in self.members(file)]

    def sheets(self, files: Iterable[Delivered]) -> Generator[Parked, None, list[FileSheet]]:
        """Read each file's headers."""
        sheets = []
        for file in files:
            try:
                sheets += self.sheets_of(file)
            except Malformed as error:
                yield Parked(file, str(error))
        return sheets

    def stats(self, files: Iterable[Delivered]) -> Iterator[os.stat_result]:
        """Of those that are still there. That anyone may read a ciphertext says nothing of its plaintext."""
        for file in files:
            with contextlib.suppress(Absent, FileNotFoundError):
                mode, *rest = self._path(file).stat()
                yield os.stat_result([mode & ~0o007 if file.decrypter else mode, *rest])

    def _path(self, file: Delivered) -> Path:
        if file.key not in self._paths:
            self._paths[file.key] = self.enter_context(file.fetch())
        return self._paths[file.key]


def park(faults: Faults, sheets: Iterable[FileSheet]) -> Generator[Parked, None, list[FileSheet]]:
    """Park each file for its first fault, and return the sheets of the other files."""
    keys = set()
    for sheet, error in faults.items():
        if sheet.file.key not in keys:
            keys.add(sheet.file.key)
            yield Parked(sheet.file, sheet.explain(error))
    return [sheet for sheet in sheets if sheet.file.key not in keys]


def files_of(sheets: Iterable[FileSheet]) -> list[Delivered]:
    return list({sheet.file.key: sheet.file for sheet in sheets}.values())


def by_file(sheets: Iterable[FileSheet]) -> list[list[FileSheet]]:
    found: dict[str, list[FileSheet]] = {}
    for sheet in sheets:
        found.setdefault(sheet.file.key, []).append(sheet)
    return list(found.values())


def usual_first(sheets: Sequence[FileSheet]) -> list[FileSheet]:
    """Sort by how usual a file's columns are, so that one odd file cannot have all the others refused."""
    headers = {(sheet.file.key, sheet.file.new, frozenset(sheet.names)) for sheet in sheets}  # a zip has one vote
    accepted = Counter(names for _, new, names in headers if not new)
    seen = Counter(names for _, _, names in headers)
    return sorted(sheets, key=lambda sheet: (-accepted[frozenset(sheet.names)], -seen[frozenset(sheet.names)]))


def mismatch(sheet: Sheet, other: str, names: Iterable[str]) -> Malformed:
    ours, theirs = (printable(", ".join(header)[:2000]) for header in (sheet.names.values(), names))
    advice = "choose `members`, use `rename`" if sheet.member.in_zip else "use `rename`"
    return Malformed(f"its columns are [{ours}], but {other} has [{theirs}]; {advice}, or set `union = true`")
