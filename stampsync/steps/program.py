"""Running a program for a step or a check, never through a shell."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping
from typing import IO, Annotated

from msgspec import Meta, Struct

from stampsync.plugin import FILE_FIELDS, ConfigError, Settings, StampsyncError, Template, explain, parse_timeout

_TAIL_BYTES = 4000
_LONGEST_LINE = 400
_PIECE = 1 << 16
AS_AN_OPTION = "its name would be read as an option; use {path}, or put text before the field"


class CommandSettings(Struct):
    command: Annotated[list[str], Meta(min_length=1)]
    timeout: str | float = "10m"


class Exit(Struct, frozen=True):
    program: str
    code: int
    last_lines: list[str]

    def describe(self, lines: list[str]) -> str:
        how = f"exited with {self.code}" if self.code > 0 else f"was ended by signal {-self.code}"
        return ": ".join([f"{self.program} {how}", *(line[-_LONGEST_LINE:] for line in lines)])


class Program:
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
        self._name = self._words[0].render({})
        self.fields = {field for word in self._words for field in word.fields}
        self.path = self._folder / self._name if "/" in self._name else None

    def check(self) -> None:
        if not shutil.which(self.path or self._name):
            raise StampsyncError(f"there is no program '{self._name}'")

    def would_take_as_option(self, values: Mapping[str, object]) -> bool:
        return any(word.text.startswith("{") and word.render(values).startswith("-") for word in self._words)

    def run(self, values: Mapping[str, object], stdin: IO[bytes] | None = None, *, quiet: bool = False) -> Exit:
        """With `quiet` its output is dropped, and so reaches neither a message nor the disk."""
        with open(os.devnull, "r+b") if quiet else tempfile.TemporaryFile() as output:
            process = self._start([word.render(values) for word in self._words], output, has_input=bool(stdin))
            with process, _feeding(process, stdin), _ending(process):
                try:
                    code = process.wait(self._timeout)
                except subprocess.TimeoutExpired:
                    raise StampsyncError(f"{self._name} was ended after its timeout of {self._timeout:g} s") from None
            output.seek(max(0, output.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return Exit(self._name, code, output.read().decode(errors="replace").strip().splitlines())

    def _start(self, arguments: list[str], output: IO[bytes], has_input: bool) -> subprocess.Popen[bytes]:
        stdin = subprocess.PIPE if has_input else subprocess.DEVNULL
        try:
            return subprocess.Popen(
                arguments, cwd=self._folder, stdin=stdin, stdout=output, stderr=output, process_group=0
            )
        except OSError as error:
            raise StampsyncError(f"cannot start {self._name}: {explain(error)}") from error


@contextlib.contextmanager
def _feeding(process: subprocess.Popen[bytes], stream: IO[bytes] | None) -> Iterator[None]:
    """Raise an error in reading the stream, or the program's verdict on a part would count for the whole."""
    errors: list[Exception] = []

    def feed() -> None:
        try:
            if stream and process.stdin:
                with contextlib.suppress(BrokenPipeError), process.stdin:
                    shutil.copyfileobj(stream, process.stdin, _PIECE)
        except Exception as error:
            errors.append(error)

    (thread := threading.Thread(target=feed, daemon=True)).start()
    try:
        yield
    finally:
        if stream:  # A child that it left could hold the pipe open, and never read.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        thread.join()
    if errors:
        raise errors[0]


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
