"""Delivering a batch to a local folder: stage in a hidden folder, flush together, rename."""

import contextlib
import errno
import os
import stat
from pathlib import Path

from stampsync.local import syscalls
from stampsync.local.files import CHUNK, read_chunks
from stampsync.local.folders import FILE_FLAGS, FOLDER_FLAGS, closing, open_root
from stampsync.local.overlap import ahead, at_once
from stampsync.local.source import PROBE, LocalClaim
from stampsync.plugin import Claim, Destination, NameTaken, Payload, StampsyncError, Unreachable, disk, explain

_CREATE = os.O_RDWR | os.O_CREAT | os.O_EXCL
_MANY_FILES = 32
"""Fewer files are flushed one by one, because `syncfs` also waits for other programs' data."""
_WRITEBACK_STEP = 8 * CHUNK
_WRITEBACK_LAG = 8 * _WRITEBACK_STEP

_BATCHES_AT_ONCE = 16

Staged = str | int | LocalClaim
"""A name in the staging folder, an unnamed file's descriptor, or a claimed file that is its own copy."""


def _staging_name(owner: str) -> str:
    return f".stampsync-staging-{owner}"


def remove_staging(root: Path, owner: str) -> None:
    staging = root / _staging_name(owner)
    try:
        staging.rmdir()
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            import shutil

            shutil.rmtree(staging)


class LocalDestination(Destination):
    def __init__(self, path: Path, owner: str, files: int) -> None:
        self._path = path
        self._staging_path = f"{_staging_name(owner)}/{os.urandom(8).hex()}"
        with contextlib.ExitStack() as opened:
            try:
                disk.make_folder(path)
                self._root = opened.enter_context(closing(open_root(path)))
                with contextlib.suppress(FileExistsError):
                    os.mkdir(_staging_name(owner), 0o775, dir_fd=self._root)
                os.mkdir(self._staging_path, 0o700, dir_fd=self._root)
                self._staging = opened.enter_context(
                    closing(os.open(self._staging_path, FOLDER_FLAGS, dir_fd=self._root))
                )
            except OSError as error:
                raise Unreachable(f"cannot write to {path}: {explain(error)}") from error
            self._filesystem = syscalls.filesystem_of(self._root)
            self._few = files < _MANY_FILES
            self._together = self._filesystem.flushes_whole and not self._few
            # Only `syncfs` is sure to flush the link count that an unnamed file gains with its name.
            self._descriptors = syscalls.open_own_descriptors(files * _BATCHES_AT_ONCE) if self._together else None
            if self._descriptors is not None:
                opened.callback(os.close, self._descriptors)
            self._opened = opened.pop_all()
        self._count = 0
        self._made = {""}
        self._modes_that_stick: set[int] = set()
        """Those that the umask leaves alone."""
        self._unflushed_files: list[int] = []
        self._unflushed_folders: set[str] = set()
        self._adoptable: dict[int, int | None] = {}

    def stage(self, path: str, payload: Payload) -> Staged:
        mode = 0o664 if payload.mode is None else payload.mode
        if self._descriptors is not None:
            staged: str | int
            staged = fd = syscalls.create_unnamed(self._staging, mode)
        else:
            self._count += 1
            staged = str(self._count)
            fd = os.open(staged, _CREATE, mode, dir_fd=self._staging)
        try:
            self._write(fd, payload)
            self._set_attributes(fd, payload)
            if self._filesystem.local:
                self._flush_later(fd)
            else:
                disk.flush_file(fd)
                syscalls.drop_cache(fd)  # Otherwise the read would only see what this machine remembers writing.
                payload.verify(read_chunks(fd))
        except BaseException:
            self.discard(staged)
            raise
        finally:
            if isinstance(staged, str):
                os.close(fd)
        return staged

    def adopt(self, claim: Claim, payload: Payload) -> Staged | None:
        if not (isinstance(claim, LocalClaim) and claim.leased):
            return None
        found = claim.found
        if found.st_dev not in self._adoptable:
            self._adoptable[found.st_dev] = self._group_if_movable(claim)
        if self._adoptable[found.st_dev] != found.st_gid or found.st_nlink != 1 or found.st_uid != os.geteuid():
            return None
        fd = claim.source.descriptor(claim)
        if stat.S_IMODE(found.st_mode) != payload.mode or syscalls.extended_attributes(fd):
            return None
        self._flush_later(fd)
        payload.drain()
        return claim

    def publish(self, staged: Staged, path: str) -> None:
        folder = path.rpartition("/")[0]
        try:
            if folder not in self._made:
                self._make(folder)
            self._unflushed_folders.add(folder)
            if isinstance(staged, int):
                assert self._descriptors is not None
                syscalls.name_unnamed(self._descriptors, staged, self._root, path)
                os.close(staged)
            elif isinstance(staged, str):
                syscalls.rename_new(self._staging, staged, self._root, path)
            else:
                syscalls.rename_new(staged.source.folder_of_unchanged(staged), staged.name, self._root, path)
                staged.adopted = True
        except FileExistsError:
            raise NameTaken(f"{path} exists") from None
        except PermissionError as error:  # Told as it is, it would seem to be about the source.
            nearest = next(one for one in (self._path / path).parents if os.path.isdir(one))
            raise StampsyncError(f"cannot write to the folder {nearest}: {explain(error)}") from error

    def replace(self, staged: Staged, path: str) -> bool:
        if isinstance(staged, str):
            os.rename(staged, path, src_dir_fd=self._staging, dst_dir_fd=self._root)
        return isinstance(staged, str)

    def discard(self, staged: Staged) -> None:
        if isinstance(staged, int):
            os.close(staged)
        elif isinstance(staged, str):
            with contextlib.suppress(OSError):  # The next sweep takes it.
                os.unlink(staged, dir_fd=self._staging)

    def secure(self, path: str) -> None:
        self._unflushed_folders.add(path.rpartition("/")[0])
        with closing(os.open(path, FILE_FLAGS, dir_fd=self._root)) as fd:
            self._flush_later(fd)

    def flush(self) -> None:
        if self._together:
            syscalls.flush_filesystem(self._root)
        else:
            at_once(disk.flush_file, self._unflushed_files)
            # Parents too, always: another batch, or a run that was killed, may have made them and not flushed.
            at_once(self._flush_folder, sorted({one for child in self._unflushed_folders for one in _lineage(child)}))
        self._unflushed_folders.clear()
        self._close_files()

    def close(self) -> None:
        with self._opened:
            self._close_files()
            with contextlib.suppress(OSError):
                os.rmdir(self._staging_path, dir_fd=self._root)

    def _write(self, fd: int, payload: Payload) -> None:
        offset = 0
        if payload.size < CHUNK or not self._filesystem.local:
            for chunk in payload:
                offset += self._write_chunk(fd, chunk, offset)
            return
        started = 0
        syscalls.reserve(fd, payload.size)
        with ahead(payload, payload.size) as chunks:
            for chunk in chunks:
                offset += self._write_chunk(fd, chunk, offset)
                while offset - started >= _WRITEBACK_STEP:
                    syscalls.start_writeback(fd, started, _WRITEBACK_STEP)
                    if started >= _WRITEBACK_LAG and self._filesystem.flushes_whole:
                        syscalls.finish_writeback(fd, started - _WRITEBACK_LAG, _WRITEBACK_STEP)
                    started += _WRITEBACK_STEP
        syscalls.start_writeback(fd, started, 0)

    def _write_chunk(self, fd: int, chunk: bytes, offset: int) -> int:
        """On a local filesystem it is read back at once, while both are in the processor's cache."""
        written = os.write(fd, chunk)
        while written < len(chunk):
            written += os.write(fd, chunk[written:])
        if self._filesystem.local and os.pread(fd, written, offset) != chunk:
            raise StampsyncError("the copy, read back, differs from the source")
        return written

    def _set_attributes(self, fd: int, payload: Payload) -> None:
        try:
            if payload.mode is not None and payload.mode not in self._modes_that_stick:
                if stat.S_IMODE(os.fstat(fd).st_mode) == payload.mode:
                    self._modes_that_stick.add(payload.mode)
                else:
                    os.fchmod(fd, payload.mode)
            os.utime(fd, ns=(payload.modified_ns, payload.modified_ns))
        except OSError as error:  # Some shares fix these at mount time.
            if self._filesystem.local or error.errno not in (errno.EPERM, *disk.UNSUPPORTED):
                raise

    def _flush_later(self, fd: int) -> None:
        if self._few:
            syscalls.start_writeback(fd, 0, 0)
            self._unflushed_files.append(os.dup(fd))
        elif not self._together:
            disk.flush_file(fd)

    def _flush_folder(self, folder: str) -> None:
        with closing(os.open(folder or ".", FOLDER_FLAGS, dir_fd=self._root)) as fd:
            disk.flush_folder(fd)

    def _close_files(self) -> None:
        while self._unflushed_files:
            os.close(self._unflushed_files.pop())

    def _make(self, folder: str) -> None:
        if (parent := folder.rpartition("/")[0]) not in self._made:
            self._make(parent)
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder, 0o775, dir_fd=self._root)
        self._made.add(folder)

    def _group_if_movable(self, claim: LocalClaim) -> int | None:
        """Give the group that a copy would get, if claimed files can be renamed here and gain nothing by a copy."""
        staging = os.fstat(self._staging)
        if staging.st_dev != claim.found.st_dev or syscalls.extended_attributes(self._staging):
            return None
        try:  # Bind mounts and project quotas share a device number, and still refuse a rename.
            hideout = claim.source.folders[claim.folder]
            os.mkdir(PROBE, dir_fd=hideout)
            try:
                syscalls.rename_new(hideout, PROBE, self._staging, PROBE)
            except OSError:
                os.rmdir(PROBE, dir_fd=hideout)
                raise
            os.rmdir(PROBE, dir_fd=self._staging)
        except OSError:
            return None
        return staging.st_gid


def _lineage(folder: str) -> list[str]:
    """List the root, and each folder on the way down to this one."""
    parts = folder.split("/") if folder else []
    return ["/".join(parts[:depth]) for depth in range(len(parts) + 1)]
