"""Files that a server may have removed when they were read, kept on this machine until they are delivered.

Each is `ID.json`, which says what it was listed as and is written before the download begins, and `ID.part`, which
becomes `ID.data` once it is whole and flushed. This is a stored format.
"""

import contextlib
import filecmp
import json
import os
import posixpath
import shutil
import threading
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import msgspec

from stampsync.plugin import Entry, StampsyncError, disk, explain, landed_path
from stampsync_sftp.session import CHUNK_BYTES

_READ_ONCE = "removes-what-is-read"
_SET_ASIDE = "replaced"


class Saved(msgspec.Struct):
    entry: Entry
    record: Path

    @property
    def data(self) -> Path:
        return self.record.with_suffix(".data")

    @property
    def part(self) -> Path:
        return self.record.with_suffix(".part")

    @property
    def has_begun(self) -> bool:
        return self.part.exists() or self.data.exists()

    def chunks(self) -> Iterator[bytes]:
        if not self.data.exists():
            raise StampsyncError(
                "its download was cut off, and the server no longer has it; ask its sender to send it again, "
                f"or give it up by deleting {self.record.with_suffix('.*')}"
            )
        with self.data.open("rb") as file:
            yield from iter(partial(file.read, CHUNK_BYTES), b"")


class SavedFiles:
    """Those of one source. Threads share it, and nothing is written until there is something to keep."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.RLock()
        self._known: dict[str, list[Saved]] | None = None
        """The downloads of each path, of which the last counts. Each killed run can leave one more."""

    @property
    def server_removes(self) -> bool:
        return (self.folder / _READ_ONCE).exists()

    def note_server_removes(self) -> None:
        with self._changing():
            if not self.server_removes:
                self._write(self.folder / _READ_ONCE, [])

    def has_room(self, size: int) -> bool:
        nearest = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        return shutil.disk_usage(nearest).free > size + (64 << 20)  # The ledger is on this disk too.

    def look_again(self) -> None:
        """Another run may have been here since."""
        with self._lock:
            self._known = None
            self._remove_strays()

    def at(self, path: str) -> Saved | None:
        with self._lock:
            return downloads[-1] if (downloads := self._by_path().get(path)) else None

    def all(self) -> list[Saved]:
        with self._lock:
            return [downloads[-1] for downloads in self._by_path().values()]

    def set_aside(self) -> list[Path]:
        return list(self.folder.glob(f"{_SET_ASIDE}/*.data"))

    def entries(self, folder: str) -> dict[str, Entry]:
        """List a folder, by path, as if these files were on the server."""
        entries, start = {}, posixpath.join(folder, "")
        for entry in (saved.entry for saved in self.all() if saved.entry.path.startswith(start)):
            name, is_deeper, _ = entry.path.removeprefix(start).partition("/")
            entries[start + name] = Entry(start + name, "folder") if is_deeper else entry
        return entries

    def begin(self, entry: Entry) -> Saved:
        """Record a download before it starts, so that one which is cut off is not lost in silence."""
        saved = Saved(entry, self.folder / f"{time.time_ns():016x}{os.urandom(4).hex()}.json")
        with self._changing():
            downloads = self._by_path()  # Before the record is written, which would be read with the rest.
            self._write_record(saved)
            downloads.setdefault(entry.path, []).insert(0, saved)
        return saved

    def fill(self, saved: Saved, chunks: Iterable[bytes]) -> None:
        """When this returns, the bytes survive a power cut."""
        with self._explained():
            self._write(saved.data, chunks, saved.part)
            saved.entry = msgspec.structs.replace(saved.entry, size=saved.data.stat().st_size)

    def prefer(self, saved: Saved) -> None:
        """Let a whole file take the place of the earlier ones of its name, as it would have on the server."""
        path = saved.entry.path
        with self._changing():
            for other in [one for some in self._by_path().values() for one in some if one.record != saved.record]:
                if other.entry.path in (path, landed_path(path)):
                    self._retire(other, saved)
                elif landed_path(other.entry.path) == landed_path(path) and not other.data.exists():
                    self.drop(other)
            self._by_path()[path] = [saved]

    def move(self, saved: Saved, path: str) -> None:
        with self._changing():
            self._forget(saved)
            saved.entry = msgspec.structs.replace(saved.entry, path=path)
            self._write_record(saved)
            self._by_path().setdefault(path, []).append(saved)

    def drop(self, saved: Saved) -> None:
        with self._changing():
            self._forget(saved)
            # Without its record the data is not listed, and a kill leaves no file that seems to be cut off.
            for file in (saved.record, saved.data, saved.part):
                file.unlink(missing_ok=True)
            disk.flush_name(saved.record)

    def _retire(self, old: Saved, new: Saved) -> None:
        """Other bytes may never have been delivered, and no other copy of them is left."""
        if old.data.exists() and not filecmp.cmp(old.data, new.data, shallow=False):
            disk.make_folder(aside := self.folder / _SET_ASIDE, 0o700)
            for file in (old.data, old.record):
                disk.flush_name(file.replace(aside / file.name))
        self.drop(old)

    def _remove_strays(self) -> None:
        """A kill in `drop` leaves a sender's bytes without a record, and no download may ever follow."""
        with contextlib.suppress(OSError):  # A reader, such as `status`, may lack the right.
            for file in (*self.folder.glob("*.data"), *self.folder.glob("*.part")):
                try:
                    file.with_suffix(".json").stat()
                except FileNotFoundError:  # `exists` takes some other errors for absence too.
                    file.unlink(missing_ok=True)

    def _forget(self, saved: Saved) -> None:
        path = saved.entry.path
        if others := [one for one in self._by_path().pop(path, []) if one.record != saved.record]:
            self._by_path()[path] = others

    def _by_path(self) -> dict[str, list[Saved]]:
        if self._known is None:
            known: dict[str, list[Saved]] = {}
            with self._explained():
                found = filter(None, map(_load, sorted(self.folder.glob("*.json"))))
                # Of two downloads of one name, the later one counts, unless only the earlier one is whole.
                for saved in sorted(found, key=lambda one: one.data.exists()):
                    known.setdefault(saved.entry.path, []).append(saved)
            self._known = known
        return self._known

    def _write_record(self, saved: Saved) -> None:
        # Unlike msgspec, json can hold a name that is not UTF-8.
        self._write(saved.record, [json.dumps(msgspec.structs.asdict(saved.entry)).encode()])

    def _write(self, path: Path, chunks: Iterable[bytes], pending: Path | None = None) -> None:
        for folder in (self.folder.parent, self.folder):
            disk.make_folder(folder, 0o700)
        pending = pending or self.folder / "pending"
        with open(pending, "wb", opener=partial(os.open, mode=0o600)) as file:
            file.writelines(chunks)
            file.flush()
            disk.flush_file(file.fileno())
        disk.flush_name(pending.replace(path))

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock, self._explained():
            yield

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            raise StampsyncError(f"the saved files in {self.folder} cannot be used: {explain(error)}") from None


def _load(record: Path) -> Saved | None:
    try:
        saved = Saved(Entry(**json.loads(record.read_bytes())), record)
    except FileNotFoundError:  # Another run has just delivered it.
        return None
    with contextlib.suppress(FileNotFoundError):
        saved.entry.size = saved.data.stat().st_size
    return saved
