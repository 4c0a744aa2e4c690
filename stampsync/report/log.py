"""The ledger's arrivals as text, JSON, lists of paths and manifests."""

import os
import sys
from collections.abc import Iterable, Iterator

from stampsync.ledger.arrivals import Recorded, unpack_fields
from stampsync.plugin import counted, printable, to_json
from stampsync.query.context import Query
from stampsync.report.stderr import log
from stampsync.report.text import nearby, tell_size, tell_time


class LogReport:
    def __init__(self, query: Query, arrivals: Iterable[Recorded]) -> None:
        self._query, self._arrivals, self._calendar = query, arrivals, query.config.calendar

    def text(self, *, verbose: bool) -> Iterator[str]:
        """A line for each arrival, and one for the removal of its source."""
        for one in self._arrivals:
            source, run = nearby(self._source(one)), self._query.run(one.run)
            copy = f" -> {nearby(self._copy(one))}" if one.name else ""
            details = [tell_size(one.size), verbose and one.checksum, one.reason, run and f"run {run.name}"]
            told = printable(", ".join(detail for detail in details if detail))
            yield f"{self._when(one.time)} {_shown(one):11} {source}{copy} ({told})"
            if not _was_removed(one):
                continue
            if one.removed_run and (run := self._query.run(one.removed_run)):
                who = printable(f"by {run.user}@{run.host}, run {run.name}")
                yield f"{self._when(one.removed_time or 0)} {'removed':11} {source} ({who})"
            else:
                yield f"{self._when(one.removed_time or 0)} {'gone':11} {source} (no run recorded its removal)"

    def json(self) -> Iterator[bytes]:
        for one in self._arrivals:
            record = {
                "event": _shown(one),
                **self._act(one.time, one.run),
                "feed": self._query.all_routes[one.route].feed,
                "date": one.date,
                "source": self._source(one),
                "destination": self._copy(one) if one.name else None,
                "version": one.version if one.name else None,
                "size": one.size,
                "checksum": one.checksum,
                "fields": unpack_fields(one.fields),
                "reason": one.reason,
                "removed": self._act(one.removed_time or 0, one.removed_run) if _was_removed(one) else None,
            }
            yield to_json(record)

    def exact_paths(self) -> Iterator[bytes]:
        return (os.fsencode(self._copy(one)) for one in self._arrivals)

    def paths(self) -> Iterator[str]:
        altered = 0
        for path in map(self._copy, self._arrivals):
            altered += not path.isprintable()
            yield printable(path)
        if altered:
            log("warning", f"unprintable characters are spelt out in {counted(altered, 'path')}; --null keeps them")

    def manifest(self) -> Iterator[str | bytes]:
        """The form of GNU's `sha256sum`. A remote file is named from its destination, to check a download of that."""
        on_terminal = sys.stdout.isatty()
        for one in self._arrivals:
            path = copy if (copy := self._copy(one)).startswith("/") else one.path
            escaped = path.replace("\\", r"\\").replace("\n", r"\n").replace("\r", r"\r")
            line = "\\" * (escaped != path) + f"{one.checksum.partition(':')[2]}  {escaped}"
            yield printable(line) if on_terminal else os.fsencode(line)

    def _act(self, time: float, run_id: int | None) -> dict[str, object]:
        run = self._query.run(run_id) if run_id else None
        who = {"run": run and run.name, "user": run and run.user, "host": run and run.host}
        return {"time": self._calendar.local(time), **who}

    def _when(self, time: float) -> str:
        return tell_time(self._calendar, time, seconds=True)

    def _source(self, arrival: Recorded) -> str:
        return f"{self._query.all_routes[arrival.route].source.rstrip('/')}/{arrival.source}"

    def _copy(self, arrival: Recorded) -> str:
        return f"{self._query.all_routes[arrival.route].destination.rstrip('/')}/{arrival.path}"


def _shown(row: Recorded) -> str:
    return "duplicate" if row.outcome == "repeated" else row.outcome


def _was_removed(row: Recorded) -> bool:
    return row.removed_time is not None and row.outcome != "adopted"
