"""The ledger's arrivals as text, JSON, lists of paths and manifests."""

import os
import sys
from collections.abc import Iterable, Iterator

from stampsync.ledger.arrivals import Recorded, unpack_fields
from stampsync.ledger.repairs import Operation
from stampsync.plugin import counted, printable, to_json
from stampsync.query.context import Query
from stampsync.report.stderr import log
from stampsync.report.text import nearby, tell_time
from stampsync.rules.sizes import tell_size


class LogReport:
    def __init__(self, query: Query, entries: Iterable[Recorded | Operation]) -> None:
        self._query, self._entries, self._calendar = query, entries, query.config.calendar
        self._arrivals = (one for one in entries if isinstance(one, Recorded))

    def text(self, *, verbose: bool) -> Iterator[str]:
        """A line for each arrival, and one for the removal of its source."""
        for one in self._entries:
            if isinstance(one, Operation):
                told = ", ".join(filter(None, (printable(one.reason or ""), self._who(one.run))))
                yield f"{self._when(one.time)} {one.event:11} {nearby(one.subject)} for {one.date} ({told})"
                continue
            source, run = nearby(self._source(one)), self._query.run(one.run)
            copy = f" -> {nearby(self._copy(one))}" if one.name else ""
            details = [
                tell_size(one.size),
                verbose and one.checksum,
                one.reason,
                run and (f"run {run.name}" if one.taken_from is None else self._who(one.run)),
            ]
            told = printable(", ".join(detail for detail in details if detail))
            yield f"{self._when(one.time)} {self._shown(one):11} {source}{copy} ({told})"
            if not _was_removed(one):
                continue
            if one.removed_run:
                yield f"{self._when(one.removed_time or 0)} {'removed':11} {source} ({self._who(one.removed_run)})"
            else:
                yield f"{self._when(one.removed_time or 0)} {'gone':11} {source} (no run recorded its removal)"

    def json(self) -> Iterator[bytes]:
        for one in self._entries:
            if isinstance(one, Operation):
                what = {"feed": one.feed, "date": one.date, "subject": one.subject, "reason": one.reason}
                yield to_json({"event": one.event, **self._act(one.time, one.run), **what})
                continue
            record = {
                "event": self._shown(one),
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

    def _shown(self, row: Recorded) -> str:
        if row.taken_from is not None and not row.is_reject:
            return (
                "redated"
                if row.taken_from and not self._query.ledger.files.get(row.taken_from).is_reject
                else "released"
            )
        return "duplicate" if row.outcome == "repeated" else row.outcome

    def _who(self, run_id: int) -> str:
        run = self._query.run(run_id)
        return printable(f"by {run.user}@{run.host}, run {run.name}") if run else ""

    def _act(self, time: float, run_id: int | None) -> dict[str, object]:
        run = self._query.run(run_id) if run_id else None
        who = {"run": run and run.name, "user": run and run.user, "host": run and run.host}
        return {"time": self._calendar.local(time), **who}

    def _when(self, time: float) -> str:
        return tell_time(self._calendar, time, seconds=True)

    def _source(self, arrival: Recorded) -> str:
        return f"{self._query.all_routes[arrival.route].source.rstrip('/')}/{arrival.source}"

    def _copy(self, arrival: Recorded) -> str:
        return self._query.all_routes[arrival.route].located(arrival.path)


def _was_removed(row: Recorded) -> bool:
    return row.removed_time is not None and row.outcome != "adopted" and not row.taken_from
