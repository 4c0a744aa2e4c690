"""Tells a new problem from one that was reported before."""

import re
from collections.abc import Callable, Sequence

from stampsync.engine.context import Run
from stampsync.ledger.problems import Area, Problem
from stampsync.plugin import Event

_MOST_REMEMBERED = 50_000


class ProblemLog:
    """Compares what one pass finds with the ledger. `subjects` limits it to what the pass looks at."""

    def __init__(self, run: Run, feed: str, area: Area, subjects: Sequence[str] | None = None) -> None:
        self._run, self._feed, self._area, self._partial = run, feed, area, subjects is not None
        self._unconfirmed = {problem.subject: problem for problem in run.ledger.problems.of(feed, area, subjects)}
        self._new: dict[str, tuple[Problem, Event | None]] = {}

    def report(self, subject: str, event: Event, *, is_news: bool = True) -> bool:
        """Tell whether to show the event: a watcher shows only news. Without `is_news` no notice is sent."""
        run, reason = self._run, event.reason or ""
        old = self._unconfirmed.pop(subject, None)
        if old is None and self._partial:
            old = next(iter(run.ledger.problems.of(self._feed, self._area, [subject])), None)
        # A failed file that was put back has to settle again, which is no change of state.
        same = old and (
            (old.event, self._gist(old.reason)) == (event.event, self._gist(reason))
            or (old.event, event.event) == ("failed", "waiting")
        )
        if not same and len(self._new) < _MOST_REMEMBERED:
            self._new[subject] = (
                Problem(subject, event.event, event.date, event.fields or {}, reason, run.clock()),
                event if is_news else None,
            )
        return not same or not run.watching

    def _gist(self, reason: str) -> str:
        """Other programs put times and request numbers in their errors, which would make each retry news."""
        return reason if self._area == "file" else re.sub(r"\b[a-fA-F]*\d\w*", "", reason)

    def is_known(self, subject: str) -> bool:
        return subject in self._unconfirmed

    def keep(self, subject: str) -> None:
        """Leave a subject as it stands: it is too early to say."""
        self._unconfirmed.pop(subject, None)

    def save(self, was_examined: Callable[[Problem], bool] = lambda problem: True) -> None:
        """Record and announce what is new, and forget what was examined and not found again."""
        solved = [subject for subject, problem in self._unconfirmed.items() if was_examined(problem)]
        if (solved or self._new) and not self._run.dry_run:
            with self._run.ledger.transaction():
                self._run.ledger.problems.update(self._feed, self._area, [new for new, _ in self._new.values()], solved)
                if self._area != "notify":
                    self._run.post([event for _, event in self._new.values() if event])
