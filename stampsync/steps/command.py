"""The `command` step and the `command` check."""

from collections.abc import Iterator, Mapping
from typing import IO

from stampsync.plugin import DATE_FIELDS, Check, Done, Incoming, Job, Parked, Settings, StampsyncError, Step
from stampsync.steps.program import AS_AN_OPTION, CommandSettings, Program

__all__ = ["CommandCheck", "CommandSettings", "CommandStep"]


class CommandStep(Step):
    """Runs once for each new file if an argument names a file's field, and otherwise once for the date."""

    repeats_harmlessly = False

    def __init__(self, settings: Settings) -> None:
        self._program = Program(settings)
        self.per_file = bool(self._program.fields.difference(DATE_FIELDS))

    def check(self) -> None:
        self._program.check()

    def run(self, job: Job) -> Iterator[Done | Parked]:
        new = [file for file in job.files if file.new]
        if not self.per_file:
            self._execute(job.values)
            yield Done(new)
            return
        failure = None
        # Whoever delivered them has run it, or chose not to.
        if adopted := [file for file in new if file.adopted and not job.again]:
            yield Done(adopted, skipped=True)
        for file in (file for file in new if job.again or not file.adopted):
            if self._program.would_take_as_option(file.values):
                yield Parked(file, AS_AN_OPTION)
                continue
            try:
                self._execute(file.values)
                yield Done([file])
            except StampsyncError as error:  # One file that the program dislikes must not hold up the rest.
                failure = failure or StampsyncError(f"{file.key}: {error}")
        if failure:
            raise failure

    def _execute(self, values: Mapping[str, object]) -> None:
        if (ended := self._program.run(values)).code:
            raise StampsyncError(ended.describe(ended.last_lines[-1:]))


class CommandCheck(Check):
    """Gives the program the file as `{path}`, or else each member of its contents on standard input."""

    def __init__(self, settings: Settings) -> None:
        self._program, self._members, self._is_encrypted = Program(settings), list(settings.members), settings.encrypted
        self.depends_on = [self._program.path] if self._program.path else []

    def check(self) -> None:
        self._program.check()

    def run(self, file: Incoming) -> str | None:
        if self._program.would_take_as_option(file.values):
            return AS_AN_OPTION
        if "path" in self._program.fields:
            return self._verdict(file, None)
        with file.contents(self._members) as members:
            for member in members:
                with member.open() as stream:
                    if reason := self._verdict(file, stream):
                        return f"{member.name}: {reason}" if member.in_zip and not self._is_encrypted else reason
        return None

    def _verdict(self, file: Incoming, stdin: IO[bytes] | None) -> str | None:
        ended = self._program.run(file.values, stdin, quiet=self._is_encrypted and stdin is not None)
        # A scanner names its finding beside the file, and ends with a summary.
        lines = [line for line in ended.last_lines if str(file.path) in line] or ended.last_lines
        reason = ended.describe([line.replace(f"{file.path.parent}/", "") for line in lines[-1:]])
        if ended.code not in (0, 1):
            raise StampsyncError(reason)
        return reason if ended.code else None
