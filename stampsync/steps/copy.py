"""The `copy` step: a second archive, or a push to a partner."""

import contextlib
import io
import posixpath
import stat
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import IO, Any, Literal

from msgspec import Struct

from stampsync.plugin import (
    FILE_FIELDS,
    Absent,
    BadPath,
    ConfigError,
    Delivered,
    Done,
    Entry,
    Job,
    NameTaken,
    Parked,
    Place,
    Sender,
    Settings,
    StampsyncError,
    Step,
    Store,
    Unreachable,
    Unreadable,
    Waiting,
    checksum_of,
    explain,
)
from stampsync.steps.copy_notes import CopyNotes

_PIECE = 1 << 20
_NOT_TAKEN = 'it is queued until {} has been taken; if nobody takes files there, set if_exists = "replace"'
_BEHIND = "it is queued behind an earlier file for {}"
_IN_DOUBT = (
    "a run was cut off as it sent this to {}, where it is not now, so the partner may have taken it; "
    "ask them, and run `stampsync rerun` with this step's name, and with --done if they have it"
)


class CopySettings(Struct):
    to: str
    options: dict[str, Any] = {}
    if_exists: Literal["wait", "replace"] = "wait"
    extract: bool = False
    encrypt_to: str | list[str] | None = None
    sign_with: dict[str, Any] | None = None
    armor: bool = False


class _Queued(Exception):
    pass


class _Unfit(Exception):
    """The file cannot be sent as things are, so it is parked."""


class _Part(Struct, frozen=True):
    """What becomes one file at the target."""

    path: str
    open: Callable[[], contextlib.AbstractContextManager[IO[bytes]]]
    size: int
    mode: int


class CopyStep(Step):
    per_file = True
    repeats_harmlessly = False

    def __init__(self, settings: Settings) -> None:
        chosen = self._chosen = settings.read(CopySettings)
        to = chosen.to + ("{member}" if chosen.extract else "{name}") * chosen.to.endswith("/")
        fields = {*FILE_FIELDS, *settings.fields, *(["member"] if chosen.extract else [])} - {"path"}
        self._place, self._members = Place(to, chosen.options, settings, fields), settings.members
        self.writes_to, self._encrypter = str(self._place.store.local_path or ""), None
        if chosen.encrypt_to is not None:
            keys = {"encrypt_to": chosen.encrypt_to, "sign_with": chosen.sign_with, "armor": chosen.armor}
            self._encrypter = settings.open_encrypter(keys)
        elif chosen.sign_with is not None or chosen.armor:
            raise ConfigError("sign_with and armor need `encrypt_to`")

    def stores(self) -> Sequence[Store]:
        return [self._place.store]

    def check(self) -> Iterator[str] | None:
        return self._encrypter.check() if self._encrypter else None

    def run(self, job: Job) -> Iterator[Done | Parked | Waiting]:
        new = sorted((file for file in job.files if file.new), key=lambda file: file.time)
        notes = {file.key: CopyNotes(job, file, self._place.location(self._place.template.text)) for file in new}
        if job.again:  # A file in doubt must be sent again without the date's others, which surely went.
            for one in [one for one in notes.values() if one.is_in_doubt] or notes.values():
                one.ask_again()
        # Whoever delivered them has sent them, or chose not to.
        if adopted := [file for file in new if file.adopted and not notes[file.key].was_asked_for]:
            yield Done(adopted, skipped=True)
        if wanted := [file for file in new if not file.adopted or notes[file.key].was_asked_for]:
            yield from self._send_all(job, wanted, notes)

    def _send_all(
        self, job: Job, files: Sequence[Delivered], notes: dict[str, CopyNotes]
    ) -> Iterator[Done | Parked | Waiting]:
        failure, everything = None, self._place.store.location
        if everything in job.held:
            yield from (Waiting(file, _BEHIND.format(everything)) for file in files)
            return
        job.held.add(everything)  # After an outage, a later date must not go first because the server is back.
        with job.sender(self._place.store) as sender:
            for file in files:
                try:
                    yield self._send_file(job, sender, file, notes[file.key])
                except _Queued as reason:
                    yield Waiting(file, str(reason))
                except (_Unfit, BadPath, Unreadable) as reason:
                    yield Parked(file, str(reason))
                except Unreachable:
                    raise
                except (StampsyncError, OSError) as error:  # It holds up only the files for the same name.
                    failure = failure or StampsyncError(f"{file.key}: {explain(error)}")
        job.held.remove(everything)
        if failure:
            raise failure

    def _send_file(self, job: Job, sender: Sender, file: Delivered, notes: CopyNotes) -> Done:
        place = self._place
        if "member" in place.template.fields:
            with self._parts(file) as parts:
                sent = [part.path for part in parts if self._send(job, sender, notes, part.path, partial(_alone, part))]
        else:  # A file that only waits is not fetched.
            path = place.path(file.values)
            sent = [path] * self._send(job, sender, notes, path, partial(self._parts, file))
        return Done([file], place.location(posixpath.commonpath(sent))) if sent else Done([file], skipped=True)

    def _send(
        self,
        job: Job,
        sender: Sender,
        notes: CopyNotes,
        path: str,
        opened: Callable[[], contextlib.AbstractContextManager[list[_Part]]],
    ) -> bool:
        """Tell whether it has got there only now."""
        location, replaces = self._place.location(path), self._chosen.if_exists == "replace"
        if notes.was_sent(location):
            return False
        if location in job.held and not notes.was_begun(location):
            raise _Queued(_BEHIND.format(location))
        was_free = location not in job.held
        job.held.add(location)  # If it fails or waits, no later file goes to this name.
        try:
            found = self._place.store.stat(path)
            if found and found.kind != "file":
                raise StampsyncError(f"{location} is not a file; to copy into a folder, end `to` with a /")
            if found and self._holds(found, notes.checksum_at(location, found.size)):
                is_news = True
            elif notes.was_begun(location) and not replaces:
                raise _Unfit(_IN_DOUBT.format(location))
            elif found and not replaces:
                raise _Queued(_NOT_TAKEN.format(location))
            elif is_news := not (found and notes.later_date_is_at(location)):
                with opened() as (part,), self._outgoing(part) as (stream, size):
                    intent = partial(notes.intend, location, size)
                    sender.send(path, _chunks(stream), size, replace=replaces, mode=part.mode, on_intent=intent)
            notes.mark_sent(location)
        except NameTaken:
            raise _Queued(_NOT_TAKEN.format(location)) from None
        except (_Unfit, BadPath, Unreadable):  # One that is parked has left the queue.
            job.held.difference_update([location] * was_free)
            raise
        job.held.difference_update([location] * was_free)
        return is_news

    def _holds(self, found: Entry, checksum: str | None) -> bool:
        if not checksum:
            return False
        try:
            return checksum_of(self._place.store.read(found.path), checksum.partition(":")[0]) == checksum
        except Absent:
            return False

    @contextlib.contextmanager
    def _parts(self, file: Delivered) -> Iterator[list[_Part]]:
        """All of the file is read first, so that nothing of a damaged one is sent."""
        with contextlib.ExitStack() as stack:
            try:
                path = stack.enter_context(file.fetch())
                file.require_unchanged(path)
            except (Absent, FileNotFoundError):
                raise _Unfit("it is no longer in the archive") from None
            mode = stat.S_IMODE(path.stat().st_mode) & 0o666
            if not self._chosen.extract:
                yield [_Part(self._place.path(file.values), lambda: path.open("rb"), file.size, mode)]
                return
            members = stack.enter_context(file.contents(path, self._members))
            if len(members) > 1 and "member" not in self._place.template.fields:
                raise _Unfit(f"it has {len(members):,} members; put {{member}} in `to`, or choose one with `members`")
            mode &= 0o660 if file.decrypter else 0o666  # Whoever may read the ciphertext need not know the secret.
            yield [
                _Part(self._place.path({**file.values, "member": one.name}), one.open, _size(one.open), mode)
                for one in members
            ]

    @contextlib.contextmanager
    def _outgoing(self, part: _Part) -> Iterator[tuple[IO[bytes], int]]:
        with part.open() as stream:
            if self._encrypter is None:
                yield stream, part.size
                return
            with tempfile.TemporaryFile() as message:
                self._encrypter.encrypt(_chunks(stream), message)
                size = message.seek(0, io.SEEK_END)
                message.seek(0)
                yield message, size


def _alone(part: _Part) -> contextlib.AbstractContextManager[list[_Part]]:
    return contextlib.nullcontext([part])


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, _PIECE), b"")


def _size(opener: Callable[[], contextlib.AbstractContextManager[IO[bytes]]]) -> int:
    with opener() as stream:
        return sum(map(len, _chunks(stream)))
