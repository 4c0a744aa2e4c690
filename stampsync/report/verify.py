"""What `verify` finds, as text or JSON."""

from collections.abc import Iterable

from stampsync.plugin import printable, to_json
from stampsync.query.verify import VERDICTS, Finding
from stampsync.report.console import Console, tell_counts
from stampsync.report.text import nearby


class VerifyReport(Console):
    def tell(self, findings: Iterable[Finding]) -> bool:
        """Print findings as they come, and say if all that is recorded was found intact."""
        counts: dict[str, int] = dict.fromkeys(VERDICTS, 0)
        try:
            for finding in findings:
                counts[finding.event] += 1
                if finding.event == "intact" and not self._verbose:
                    continue
                if self._as_json:
                    self._write(to_json(finding))
                else:
                    reason = f": {printable(finding.reason)}" if finding.reason else ""
                    self._print(f"{finding.event} {nearby(finding.destination)}{reason}")
        finally:
            self.end_progress()
            self.flush()
        if self._as_json:
            self._write(to_json({"event": "summary", **counts}))
        self.say(tell_counts(counts) if any(counts.values()) else "nothing to verify: no such delivery is recorded")
        self.flush()
        return not (counts["changed"] or counts["absent"] or counts["failed"])
