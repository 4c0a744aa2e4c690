"""The `command` step: run a program, never a shell."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from typing import IO, Annotated

from msgspec import Meta, Struct

from stampsync.plugin import (
    DATE_FIELDS,
    FILE_FIELDS,
    ConfigError,
    Done,
    Job,
    Parked,
    Settings,
    StampsyncError,
    Step,
    Template,
    explain,
    parse_timeout,
)

_TAIL_BYTES = 400


class CommandSettings(Struct):
    command: Annotated[list[str], Meta(min_length=1)]
    timeout: str | float = "10m"


class CommandStep(Step):
    """Runs once for each new file if an argument names a file's field, and otherwise once for the date."""

    repeats_harmlessly = False

    def __init__(self, settings: Settings) -> None:
        if isinstance(settings.values.get("command"), str):
            raise ConfigError('command: write a list of arguments, such as ["dbt", "run"]; there is no shell')
        chosen = settings.read(CommandSettings)
        self._folder, self._timeout = settings.folder, parse_timeout(chosen.timeout)
        if not chosen.command[0] or any("\0" in word for word in chosen.command):
            raise ConfigError("command: it needs a program's name, and cannot hold a NUL character")
        self._words = [Template(word, [*FILE_FIELDS, *settings.fields]) for word in chosen.command]
        if self._words[0].fields:
            raise ConfigError("command: the program's name cannot hold a field, or a sender could choose it")
        self._program = self._words[0].render({})
        self.per_file = any(word.fields.difference(DATE_FIELDS) for word in self._words)

    def check(self) -> None:
        if not shutil.which(self._folder / self._program if "/" in self._program else self._program):
            raise StampsyncError(f"there is no program '{self._program}'")

    def run(self, job: Job) -> Iterator[Done | Parked]:
        new = [file for file in job.files if file.new]
        if not self.per_file:
            self._execute(self._arguments(job.values))
            yield Done(new)
            return
        failure = None
        if adopted := [
            file for file in new if file.adopted and not job.again
        ]:  # Whoever delivered them has run it, or chose not to.
            yield Done(adopted, skipped=True)
        for file in (file for file in new if job.again or not file.adopted):
            arguments = self._arguments(file.values)
            if any(
                text.startswith("-") and word.text.startswith("{")
                for word, text in zip(self._words, arguments, strict=True)
            ):
                yield Parked(file, "its name would be read as an option; use {path}, or put text before the field")
                continue
            try:
                self._execute(arguments)
                yield Done([file])
            except StampsyncError as error:  # One file that the program dislikes must not hold up the rest.
                failure = failure or StampsyncError(f"{file.key}: {error}")
        if failure:
            raise failure

    def _arguments(self, values: Mapping[str, object]) -> list[str]:
        return [word.render(values) for word in self._words]

    def _execute(self, arguments: list[str]) -> None:
        with tempfile.TemporaryFile() as output:
            with self._start(arguments, output) as process, _ending(process):
                try:
                    code = process.wait(self._timeout)
                except subprocess.TimeoutExpired:
                    raise StampsyncError(
                        f"{self._program} was ended after its timeout of {self._timeout:g} s"
                    ) from None
            if code:
                output.seek(max(0, output.seek(0, os.SEEK_END) - _TAIL_BYTES))
                last_lines = output.read().decode(errors="replace").strip().splitlines()[-1:]
                how = f"exited with {code}" if code > 0 else f"was ended by signal {-code}"
                raise StampsyncError(": ".join([f"{self._program} {how}", *last_lines]))

    def _start(self, arguments: list[str], output: IO[bytes]) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                arguments, cwd=self._folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0
            )
        except OSError as error:
            raise StampsyncError(f"cannot start {self._program}: {explain(error)}") from error


@contextlib.contextmanager
def _ending(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """End a program that is still running, with all that it started, when this block or this process ends.

    Left running, it would meet its own second try. Nothing of ours runs after a SIGKILL, so a shell waits for that.
    """
    script, quiet = 'read line; kill -s KILL -- "-$0"', subprocess.DEVNULL
    try:
        with subprocess.Popen(
            ["/bin/sh", "-c", script, str(process.pid)],
            stdin=subprocess.PIPE,
            stdout=quiet,
            stderr=quiet,
            process_group=0,
        ) as guard:
            try:
                yield
            finally:
                guard.kill()
    finally:
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
