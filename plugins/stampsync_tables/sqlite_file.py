"""Keeps an SQLite database that `load` created as private as the files in it. Its journals take its mode."""

import contextlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from stampsync.plugin import StampsyncError, disk, explain
from stampsync_tables.database import Database

_OURS = 0x53530000
"""In the database's `application_id`, with the permission bits that all of its files had."""
_BITS = 0o666


def create(path: Path, stats: Iterable[os.stat_result]) -> bool:
    """Tell whether it was this call that made it."""
    try:
        disk.make_folder(path.parent)
        folder = path.parent.stat()
        group = folder.st_gid if folder.st_mode & stat.S_ISGID else os.getegid()
        path.resolve().touch(0o644 & _shared_bits(stats, group), exist_ok=False)
    except FileExistsError:
        return False
    except OSError as error:
        raise StampsyncError(f"{path}: {explain(error)}") from error
    return True


def mark(database: Database, bits: int = _BITS) -> None:
    with database.transaction("the database"):
        database.connection.exec_driver_sql(f"PRAGMA application_id = {_OURS | bits}")


def restrict(database: Database, path: Path, stats: Iterable[os.stat_result]) -> None:
    """Take away what these files are the first to deny. Access that the owner has granted since is left."""
    with database.transaction("the database"):
        found: int = database.connection.exec_driver_sql("PRAGMA application_id").scalar_one()
    if found & ~_BITS != _OURS or not (denied := found & _BITS & ~_shared_bits(stats, path.stat().st_gid)):
        return
    for file in (Path(f"{path.resolve()}{suffix}") for suffix in ("", "-journal", "-wal", "-shm")):
        try:
            with contextlib.suppress(FileNotFoundError):
                if (mode := stat.S_IMODE(file.stat().st_mode)) & denied:
                    file.chmod(mode & ~denied)
        except OSError as error:
            raise StampsyncError(f"cannot make {file} as private as the files to load: {explain(error)}") from error
    mark(database, found & _BITS & ~denied)


def _shared_bits(stats: Iterable[os.stat_result], group: int) -> int:
    bits = _BITS
    for file in stats:
        # To a file of another group, the members of ours are others.
        bits &= file.st_mode if file.st_gid == group else (file.st_mode & 0o007) * 0o011
    return bits | 0o600
