"""What a feed carries from one pass to the next."""

import time
from collections.abc import Sequence

from stampsync.config import Feed
from stampsync.engine.context import Run
from stampsync.engine.move.notes import SourceNotes
from stampsync.engine.move.settling import Settling


class _Verdicts(SourceNotes):
    """Why files' contents were rejected. A verdict also falls when the feed's checks change."""

    def __init__(self, run: Run, feed: Feed) -> None:
        super().__init__(run, feed.name, "contents")
        self._contents = feed.contents
        self._checks: str | None = None

    def get(self, path: str, version: str) -> str | None:
        return super().get(path, version + self._checks_version())

    def put(self, path: str, version: str, note: str) -> None:
        super().put(path, version + self._checks_version(), note)

    def save(self, *, after_full_pass: bool) -> None:
        super().save(after_full_pass=after_full_pass)
        self._checks = None

    def _checks_version(self) -> str:
        """It is read once in a pass and before any check, so that an old key's verdict never counts as a new one's."""
        if self._checks is None:
            self._checks = self._contents.checks_version()
        return self._checks


class Memory:
    def __init__(self, run: Run, feed: Feed) -> None:
        self._notes = [
            *(SourceNotes(run, feed.name, kind) for kind in ("first seen", "checksum")),
            _Verdicts(run, feed),
        ]
        first_seen, self.bad_checksums, self.bad_contents = self._notes
        self.settling = Settling(feed.settle, first_seen)
        self.strays: Sequence[str] = ()
        """Some of the files that the last full pass saw, and that are not the feed's."""
        self.left_lingering = False
        self.look_again: dict[str, float] = {}
        """Files that the last pass left waiting, and in how many seconds they may be ready."""
        self.failed: set[str] = set()
        """Files that failed in the last pass."""
        self.has_claims = False
        """A claim may have been left behind. Only a full pass finds it."""
        self.grace_ends: float | None = None
        """By the monotonic clock, if deadlines are left for when some fresh files have settled."""

    def begin_pass(self) -> None:
        self.look_again, self.failed = {}, set()

    def end_pass(self, *, may_have_claims: bool, left_lingering: bool, strays: Sequence[str] | None) -> None:
        """Only a pass that saw every file has `strays`."""
        self.has_claims, self.left_lingering = may_have_claims, left_lingering
        self.strays = self.strays if strays is None else strays
        for notes in self._notes:
            notes.save(after_full_pass=strays is not None)

    def look_again_in(self, path: str, seconds: float) -> None:
        self.look_again[path] = seconds

    def try_again(self, path: str) -> None:
        self.failed.add(path)

    def restart_grace(self) -> None:
        self.grace_ends = None

    def grace_is_over(self) -> bool:
        """Ask after a full pass. A file that has come and is only settling gets one period before it is missing."""
        now = time.monotonic()
        if self.grace_ends is None:
            self.grace_ends = now + max(self.look_again.values(), default=0)
        if not self.look_again or now >= self.grace_ends:
            self.grace_ends = None
        return self.grace_ends is None
