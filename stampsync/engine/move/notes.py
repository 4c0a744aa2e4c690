"""What was learned of files that stay in a source. It is kept in the ledger, so that cron runs remember too."""

from functools import cached_property

from stampsync.engine.context import Run


class SourceNotes:
    """A note holds for one version of the file at a path."""

    def __init__(self, run: Run, feed: str, kind: str) -> None:
        self._run, self._feed, self._kind = run, feed, kind
        self._asked: set[str] = set()
        self._unsaved: set[str] = set()

    def get(self, path: str, version: str) -> str | None:
        if (found := self._notes.get(path)) is None:
            return None
        self._asked.add(path)
        return found[1] if found[0] == version else None

    def put(self, path: str, version: str, note: str) -> None:
        self._notes[path] = (version, note)
        self._asked.add(path)
        self._unsaved.add(path)

    def save(self, *, after_full_pass: bool) -> None:
        """A full pass has asked about every file that is still there."""
        dropped = list(self._notes.keys() - self._asked) if after_full_pass else []
        for path in dropped:
            del self._notes[path]
        if (dropped or self._unsaved) and not self._run.dry_run:
            new = {path: self._notes[path] for path in self._unsaved}
            self._run.ledger.places.update_notes(self._feed, self._kind, new, dropped)
        self._asked, self._unsaved = set(), set()

    @cached_property
    def _notes(self) -> dict[str, tuple[str, str]]:
        return self._run.ledger.places.notes(self._feed, self._kind)
