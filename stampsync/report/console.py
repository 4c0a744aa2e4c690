"""A run as people, or programs, read it on stdout."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any

from stampsync.config import Choice, Config, Feed
from stampsync.engine.context import Observer
from stampsync.plugin import Event, Summary, printable, to_json
from stampsync.report.stderr import log

_PROBLEMS = frozenset(["rejected", "failed", "missing"])
_NEWS = _PROBLEMS | {"waiting", "pending", "late", "step", "parked", "unusual"}
_MENDED = _PROBLEMS | {"parked"}
_MOST_OF_A_KIND = 20
"""Lines of `waiting` or `pending` without -v."""
_BAR_AFTER_SECONDS = 1.0
_REPEAT_WARNING_SECONDS = 60


def tell_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count) or "nothing to do"


class Progress(Observer):
    """A bar on a terminal, once the work has proved long."""

    def __init__(self, *, wanted: bool = True) -> None:
        self._wanted = wanted and sys.stderr.isatty()
        self._lock = threading.RLock()
        self._bar: Any = None
        self._total = self._done = 0
        self._began = time.monotonic()

    def planned(self, size: int) -> None:
        with self._lock:
            self._began = self._began if self._total else time.monotonic()
            self._total += size

    def advanced(self, size: int) -> None:
        with self._lock:
            self._done += size
            if self._wanted and self._bar is None and time.monotonic() - self._began > _BAR_AFTER_SECONDS:
                from tqdm import tqdm

                self._bar = tqdm(
                    total=self._total, initial=self._done, unit="B", unit_scale=True, leave=False, dynamic_ncols=True
                )
            if self._bar is not None:
                self._bar.total = max(self._total, self._done)
                self._bar.update(self._done - self._bar.n)

    def end_progress(self) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.close()
            self._bar, self._total, self._done = None, 0, 0


class Console(Progress):
    def __init__(self, *, as_json: bool, verbose: bool, quiet: bool) -> None:
        super().__init__(wanted=not quiet)
        self._as_json, self._verbose, self._quiet = as_json, verbose, quiet
        self._shown = _PROBLEMS if quiet else _NEWS
        self._routine = {"waiting": 0, "pending": 0}
        self._here = f"{os.getcwd().rstrip('/')}/"
        self._lines: list[bytes] = []
        self._flushed = self._warned = 0.0
        self._last_warning = ""
        self._feeds: dict[str, Feed] = {}
        self._choice = Choice()
        self.last_pass: dict[str, float] = {}

    def follow(self, config: Config, choice: Choice) -> None:
        """Learn whose events will come, and with which options their remedies must be run."""
        self._feeds, self._choice = {feed.name: feed for feed in config.feeds}, choice

    def introduce(self, config: Config, choice: Choice, *, watching: bool = False) -> None:
        self.follow(config, choice)
        say, verb = (self.note, "watching ") if watching else (self.say, "")
        say(f"config: {config.path or 'none'}")
        for feed in config.feeds:
            fate = "sources are kept" if feed.keep_source else "sources are removed after delivery"
            say(f"{feed.name}: {verb}{feed.source.location} -> {feed.destination.location} ({fate})")

    def say(self, text: str) -> None:
        """Print a line that is only for people."""
        if not self._as_json and not self._quiet:
            self._print(printable(text))
            self.flush()

    def note(self, text: str) -> None:
        if self._as_json and not self._quiet:
            log("info", text, as_json=True)
        self.say(text)
        self.flush()

    def warn(self, text: str) -> None:
        if text != self._last_warning or time.monotonic() - self._warned > _REPEAT_WARNING_SECONDS:
            log("warning", text, as_json=self._as_json)
            self._last_warning, self._warned = text, time.monotonic()

    def show(self, events: Iterable[Event | Summary]) -> Summary | None:
        """Print events as they come, and give the summary if there was one."""
        try:
            for event in events:
                if isinstance(event, Summary):
                    self.end_progress()
                    self._summarise(event)
                    return event
                if self._as_json:
                    self._write(to_json(event))
                elif self._verbose or event.event in self._shown or (event.dry_run and self._is_planned(event)):
                    self._describe(event)
                if event.event == "failed" and self._as_json:
                    log("error", event.describe(), as_json=True)
            return None
        finally:
            self._routine = dict.fromkeys(self._routine, 0)
            self.flush()

    def flush(self) -> None:
        with self._lock:
            lines, self._lines, self._flushed = self._lines, [], time.monotonic()
            if lines and self._bar is not None:
                self._bar.clear()
            # A reader that went away, or a full disk under a log file, must not stop files from being moved.
            with contextlib.suppress(OSError):
                text = memoryview(b"\n".join([*lines, b""]))
                while text:
                    text = text[os.write(1, text) :]

    def advanced(self, size: int) -> None:
        if self._lines:
            self.flush()
        super().advanced(size)

    def passed(self, feed: str) -> None:
        self.last_pass[feed] = time.time()
        self.flush()

    def _is_planned(self, event: Event) -> bool:
        return not self._quiet and event.event != "unchanged"

    def _describe(self, event: Event) -> None:
        if event.event in self._routine and not self._verbose:
            self._routine[event.event] += 1
            if self._routine[event.event] == _MOST_OF_A_KIND + 1:
                self._print(f"more are {event.event}; -v lists them all")
            if self._routine[event.event] > _MOST_OF_A_KIND:
                return
        self._print(f"{printable(event.feed)}: {event.describe()}" if len(self._feeds) > 1 else event.describe())
        if event.event in _MENDED and event.feed in self._feeds and not self._quiet:
            from stampsync.report.remedies import Remedies

            for command in Remedies(self._feeds[event.feed], self._choice).for_event(event):
                self._write(f"  to mend: {command}".encode(sys.stdout.encoding, "backslashreplace"))

    def _summarise(self, summary: Summary) -> None:
        if self._as_json:
            self._write(to_json(summary))
        else:
            self.say(
                tell_counts(summary.counts) + ("; this was a dry run, and nothing changed" if summary.dry_run else "")
            )

    def _print(self, line: str) -> None:
        short = line.replace(f" {self._here}", " ") if len(self._here) > 1 else line
        self._write(short.encode(sys.stdout.encoding, "backslashreplace"))

    def _write(self, line: bytes) -> None:
        with self._lock:
            self._lines.append(line)
            if len(self._lines) > 500 or time.monotonic() - self._flushed > 0.1:
                self.flush()
