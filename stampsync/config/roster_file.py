"""A roster that is kept in a file of its own, and read again when that changes."""

import stat
from collections.abc import Sequence
from pathlib import Path

from stampsync.plugin import ConfigError, explain
from stampsync.rules.patterns import Pattern
from stampsync.rules.roster import Roster

_MOST_BYTES = 64 << 20


class RosterFile:
    """It is first read when it is first needed: the file may be on a share that does not answer."""

    def __init__(self, path: Path, captured: Sequence[str], patterns: Sequence[Pattern], *, hourly: bool) -> None:
        self.path, self._captured, self._patterns, self._hourly = path, captured, patterns, hourly
        self._roster = self._unknown = Roster.of_rows([], [], hourly=hourly)
        self._version: tuple[int, ...] | None = None
        self._problem: str | None = None

    def roster(self) -> Roster:
        """While the file is broken, this is the last good one."""
        if self._version is None:
            self.refresh()
        return self._roster

    def problem(self) -> str | None:
        if self._version is None:
            self.refresh()
        return self._problem

    def refresh(self) -> None:
        version: tuple[int, ...] = ()
        try:
            found = self.path.stat()
            if (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns) == self._version:
                return
            if not stat.S_ISREG(found.st_mode) or found.st_size > _MOST_BYTES:
                raise ConfigError(f"it is not a file of up to {_MOST_BYTES >> 20} MiB")
            # Other bytes do no harm in a column that is not ours, and are refused in one that is.
            text = self.path.read_text(encoding="utf-8-sig", errors="replace")
            version = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
            self._use(self._parse(text))
            self._problem = None
        except (OSError, ConfigError) as error:
            self._problem = f"the roster {self.path} cannot be used: {explain(error)}"
        self._version = version

    def fall_back_on(self, earlier: Roster) -> None:
        """Names must be split and spelt as before, or a broken roster would change where files go."""
        if self._roster is self._unknown and earlier.is_hourly == self._hourly:
            self._use(earlier)

    def _parse(self, text: str) -> Roster:
        from stampsync.rules.roster_table import read_rows

        return Roster.of_rows(*read_rows(text, self._captured), hourly=self._hourly)

    def _use(self, roster: Roster) -> None:
        for pattern in self._patterns:
            pattern.learn({field: roster.values(field) for field in roster.fields})
        self._roster = roster
