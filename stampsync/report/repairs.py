"""What the commands that put things right print."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import click

from stampsync.plugin import Event, printable, to_json
from stampsync.repair.plans import Action
from stampsync.report.console import Console, tell_counts

_MOST_LINES = 50


class RepairReport(Console):
    def caution(self, text: str) -> None:
        click.echo(printable(f"note: {text}"), err=True)

    def propose(self, command: str, actions: Sequence[Action]) -> None:
        for action in actions if self._verbose else actions[:_MOST_LINES]:
            click.echo(f"will {command} {action.describe()}", err=True)
        if len(actions) > _MOST_LINES and not self._verbose:
            click.echo(f"and {len(actions) - _MOST_LINES:,} more; -v lists them all", err=True)

    def tell(self, outcomes: Iterable[Action | Event], command: str, *, dry_run: bool) -> bool:
        """Print them as they come, and tell whether anything failed."""
        counts: Counter[str] = Counter()

        def events() -> Iterator[Event]:
            for one in outcomes:
                counts[one.event] += 1
                if isinstance(one, Event):
                    yield one
                elif self._as_json:
                    self._write(to_json(one))
                elif self._verbose or counts[one.event] <= _MOST_LINES:
                    self.say(f"{f'would {command}' if one.dry_run else one.event} {one.describe()}")
                elif counts[one.event] == _MOST_LINES + 1:
                    self.say("and more; -v lists them all")

        self.show(events())
        self.end_progress()
        if self._as_json:
            self._write(to_json({"event": "summary", **counts}))
        self.say(tell_counts(counts) + "; this was a dry run, and nothing changed" * dry_run)
        self.flush()
        return bool(counts["failed"])
