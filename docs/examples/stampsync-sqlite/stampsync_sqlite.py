"""An example plugin: a backend, a notifier and a check.

`sqlite://FILE` keeps small files in a database, `journal` appends notices to a file, and `last_line` rejects cut text.
"""

import contextlib
import sqlite3
import uuid
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from stampsync import plugin

SCHEMA = "CREATE TABLE IF NOT EXISTS files (path TEXT PRIMARY KEY, version TEXT NOT NULL, data BLOB NOT NULL)"
MOST_BYTES = 64 << 20


@plugin.hookimpl
def stampsync_backends() -> plugin.Backends:
    return {"sqlite": Database}


@plugin.hookimpl
def stampsync_notifiers() -> plugin.Notifiers:
    return {"journal": Journal}


@plugin.hookimpl
def stampsync_checks() -> plugin.Checks:
    return {"last_line": LastLine}


class Database(plugin.Backend):
    workers = 1  # SQLite takes one writer at a time.

    def __init__(self, url: str, settings: plugin.Settings) -> None:
        settings.read(Struct)  # It has no options, so any that is given is a mistake.
        self.file = (settings.folder / url.removeprefix("sqlite://")).absolute()
        self.location = f"sqlite://{self.file}"

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Each commit is durable, so there is no need for `flush`. A missing file is unreachable, not empty."""
        try:
            with contextlib.closing(sqlite3.connect(f"{self.file.as_uri()}?mode=rw", 60, uri=True)) as db, db:
                db.execute("PRAGMA synchronous = EXTRA")
                db.execute(SCHEMA)
                yield db
        except sqlite3.Error as error:
            raise plugin.Unreachable(f"{self.location}: {error}") from error

    def query(self, sql: str, *values: object) -> list[Any]:
        with self.transaction() as db:
            return db.execute(sql, values).fetchall()

    def list(self, folder: str) -> Iterator[plugin.Entry]:
        prefix, entries = folder and f"{folder}/", {}
        rows = self.query("SELECT path, length(data), version FROM files WHERE instr(path, ?) = 1", prefix)
        if folder and not rows:
            raise plugin.Absent(f"there is no folder {folder}")
        for path, size, version in rows:
            name, is_folder, _ = path.removeprefix(prefix).partition("/")
            kind = "other" if name in ("", ".", "..") else "folder" if is_folder else "file"
            entries[name, kind] = plugin.Entry(prefix + name, kind, size, identity=version, sees_writers=True)
        return iter(entries.values())

    def stat(self, path: str) -> plugin.Entry | None:
        for size, version in self.query("SELECT length(data), version FROM files WHERE path = ?", path):
            return plugin.Entry(path, "file", size, identity=version, sees_writers=True)
        is_folder = not path or self.query("SELECT 1 FROM files WHERE instr(path, ?) = 1 LIMIT 1", f"{path}/")
        return plugin.Entry(path, "folder") if is_folder else None

    def read(self, path: str) -> Iterator[bytes]:
        if not (rows := self.query("SELECT data FROM files WHERE path = ?", path)):
            raise plugin.Absent(f"there is no file {path}")
        yield rows[0][0]

    def read_claimed(self, claim: plugin.Claim) -> Iterator[bytes]:
        entry = claim.entry
        if not (
            rows := self.query("SELECT data FROM files WHERE path = ? AND version = ?", entry.path, entry.identity)
        ):
            raise plugin.NotReady("it was replaced")
        yield rows[0][0]

    def remove(self, claim: plugin.Claim) -> None:
        # The check and the removal are one statement, so no newer version can slip between them.
        self.query("DELETE FROM files WHERE path = ? AND version = ?", claim.entry.path, claim.entry.identity)
        if self.stat(claim.entry.path):
            raise plugin.NotReady("it was replaced")

    def stage(self, path: str, payload: plugin.Payload) -> tuple[bytes, plugin.Payload]:
        if payload.size > MOST_BYTES or plugin.valid_unicode(path) != path:
            raise plugin.StampsyncError("this backend takes only files of up to 64 MiB, with UTF-8 names")
        return b"".join(payload), payload

    def publish(self, staged: tuple[bytes, plugin.Payload], path: str) -> None:
        data, payload = staged
        with self.transaction() as db:
            if not db.execute("INSERT OR IGNORE INTO files VALUES (?, ?, ?)", (path, uuid.uuid4().hex, data)).rowcount:
                raise plugin.NameTaken(f"{path} exists")
            # Nobody sees the row before the commit, and a bad copy rolls it back.
            payload.verify(db.execute("SELECT data FROM files WHERE path = ?", (path,)).fetchone())

    def discard(self, staged: object) -> None:
        """A staged copy is only in memory."""


class JournalSettings(Struct):
    file: str


class Journal(plugin.Notifier):
    def __init__(self, settings: plugin.Settings) -> None:
        self.file = settings.folder / settings.read(JournalSettings).file

    def send(self, digest: plugin.Digest) -> None:
        with self.file.open("a", encoding="utf-8") as journal:
            journal.write(f"{digest.title}\n{digest.text}\n")


class LastLine(plugin.Check):
    def __init__(self, settings: plugin.Settings) -> None:
        settings.read(Struct)
        self.members = list(settings.members)

    def run(self, file: plugin.Incoming) -> str | None:
        with file.contents(self.members) as members:
            for member in members:
                with member.open() as stream:
                    last = b""
                    while chunk := stream.read(1 << 20):
                        last = chunk
                if not last.endswith(b"\n"):
                    return "its last line has no end, so it may be cut off"
        return None
