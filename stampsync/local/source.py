"""Taking files from a local folder, in which a sender may be doing anything at any time."""

import contextlib
import errno
import os
import time
from collections.abc import Iterator, Sequence

from stampsync.local import syscalls
from stampsync.local.files import CHUNK, identity_of
from stampsync.local.folders import FILE_FLAGS, Folders, closing
from stampsync.local.overlap import at_once
from stampsync.plugin import Absent, Claim, Entry, NameTaken, NotReady, Replies, Source, disk, landed_path

PROBE = ".probe"
"""An empty folder that is moved out of a hideout, to learn whether its files could be."""

_CHANGED = "it changed just now"
_OPEN = "it is open for writing"
_CANNOT_HIDE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.EMLINK, *disk.UNSUPPORTED)
_MANY_FOLDERS = _MANY_FILES = 32
_CLOCK_TICK_NS = 20_000_000
_flushed_until: dict[int, int] = {}
"""By device: files that changed before this time are flushed."""


class LocalClaim(Claim, kw_only=True, gc=False):
    source: "LocalSource"
    folder: str
    name: str
    found: os.stat_result
    leased: bool = False
    """A lease shows that no writer has the hidden file open."""
    adopted: bool = False
    """The file itself has become the archive's copy."""


class LocalSource(Source):
    def __init__(self, folders: Folders) -> None:
        self.folders = folders
        self._filesystem = syscalls.filesystem_of(folders.root)
        self._hideouts: set[str] = set()
        self._unflushed: set[str] = set()
        # Only the latest claim's file is open, so a batch needs few descriptors.
        self._reading: LocalClaim | None = None
        self._fd = -1

    def claim_all(self, wanted: Sequence[tuple[Entry, str | None]]) -> Replies[Claim]:
        # A power cut could keep our claim and take back the sender's last bytes, and we would publish the rest.
        with contextlib.suppress(OSError):  # What cannot be flushed can still be copied.
            self._flush_senders_data([entry for entry, _ in wanted])
        return super().claim_all(wanted)

    def claim(self, entry: Entry, hideout: str | None) -> Claim:
        folder, _, name = entry.path.rpartition("/")
        try:
            fd, leased = self._open(folder, name, entry)
            claim = self._reading = LocalClaim(entry, source=self, folder=folder, name=name, found=os.fstat(fd))
            if not _is_listed_version(claim.found, entry):
                raise NotReady(_CHANGED)
            if hideout and landed_path(entry.path) != entry.path:
                self._resume(claim)
            elif hideout:
                self._hide(claim, hideout)
        except FileNotFoundError as error:
            raise Absent("it has gone") from error
        if leased and not claim.hidden_at:
            syscalls.drop_lease(fd)  # It would hold up a sender who opens the file.
        else:
            claim.leased = leased
        return claim

    def read_claimed(self, claim: Claim) -> Iterator[bytes]:
        assert isinstance(claim, LocalClaim)
        fd, offset, size = self.descriptor(claim), 0, claim.entry.size
        while offset < size and (chunk := os.pread(fd, min(CHUNK, size - offset), offset)):
            offset += len(chunk)
            yield chunk
        if not (syscalls.lease_is_unbroken(fd) if claim.leased else self._is_unchanged(claim, os.fstat(fd))):
            raise NotReady("it changed while it was read")

    def remove(self, claim: Claim) -> None:
        assert isinstance(claim, LocalClaim)
        self._close_file()
        self._unflushed.add(claim.folder)
        if claim.adopted:
            return
        try:
            os.unlink(claim.name, dir_fd=self.folder_of_unchanged(claim))
        except FileNotFoundError:
            return

    def release(self, claim: Claim) -> None:
        assert isinstance(claim, LocalClaim)
        self._close_file()
        if not claim.hidden_at or claim.adopted:
            return
        landed, hidden = self.folders.pair(claim.folder.rpartition("/")[0], claim.folder)
        try:
            syscalls.rename_new(hidden, claim.name, landed, claim.name)
        except FileExistsError:
            raise NameTaken("a newer file has its name") from None

    def tidy(self, hideout_path: str) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(PROBE, dir_fd=self.folders[hideout_path])
        self._hideouts.add(hideout_path)

    def flush(self) -> None:
        if self._filesystem.flushes_whole and len(self._unflushed) > _MANY_FOLDERS:
            syscalls.flush_filesystem(self.folders.root)
        else:
            for folder in sorted(self._unflushed, reverse=True):  # A hideout first, or its files would have no name.
                with contextlib.suppress(FileNotFoundError):  # The sender took the folder away.
                    disk.flush_folder(self.folders[folder])
        self._unflushed.clear()

    def close(self) -> None:
        self._close_file()
        for hideout in self._hideouts:
            folder, _, name = hideout.rpartition("/")
            with contextlib.suppress(OSError):  # It still holds a claim, for a later run.
                os.rmdir(name, dir_fd=self.folders[folder])

    def descriptor(self, claim: LocalClaim) -> int:
        if claim is not self._reading:
            fd, leased = self._open(claim.folder, claim.name, claim.entry)
            if leased and not claim.leased:
                syscalls.drop_lease(fd)
            if not self._is_unchanged(claim, os.fstat(fd)):
                raise NotReady(_CHANGED)
            self._reading = claim
        return self._fd

    def folder_of_unchanged(self, claim: LocalClaim) -> int:
        """Make the last check before a claimed name is unlinked or renamed."""
        folder = self.folders[claim.folder]
        if not self._is_unchanged(claim, os.stat(claim.name, dir_fd=folder, follow_symlinks=False)):
            raise NotReady("it changed after it was read")
        return folder

    def _flush_senders_data(self, entries: Sequence[Entry]) -> None:
        if self._filesystem.flushes_whole and len(entries) >= _MANY_FILES:
            device, began = os.fstat(self.folders.root).st_dev, time.time_ns()
            if max(entry.changed_ns or began for entry in entries) >= _flushed_until.get(device, 0):
                syscalls.flush_filesystem(self.folders.root)
                _flushed_until[device] = began - _CLOCK_TICK_NS
            return
        for start in range(0, len(entries), _MANY_FILES):
            with contextlib.ExitStack() as opened:
                files = []
                for folder, _, name in (entry.path.rpartition("/") for entry in entries[start : start + _MANY_FILES]):
                    with contextlib.suppress(OSError):  # Its claim says what is wrong with it.
                        files.append(
                            opened.enter_context(closing(os.open(name, FILE_FLAGS, dir_fd=self.folders[folder])))
                        )
                at_once(disk.flush_file, files)

    def _open(self, folder: str, name: str, entry: Entry) -> tuple[int, bool]:
        self._close_file()
        try:
            self._fd = os.open(name, FILE_FLAGS, dir_fd=self.folders[folder])
            return self._fd, entry.sees_writers and syscalls.take_lease(self._fd)
        except BlockingIOError:
            raise NotReady(_OPEN) from None

    def _close_file(self) -> None:
        if self._fd >= 0:
            fd, self._fd, self._reading = self._fd, -1, None
            os.close(fd)

    def _hide(self, claim: LocalClaim, hideout: str) -> None:
        path = f"{claim.folder}/{hideout}" if claim.folder else hideout
        try:
            if path not in self._hideouts:
                os.mkdir(hideout, 0o700, dir_fd=self.folders[claim.folder])
                self._hideouts.add(path)
                self._unflushed.update((claim.folder, path))
            landed, hidden = self.folders.pair(claim.folder, path)
            os.rename(claim.name, claim.name, src_dir_fd=landed, dst_dir_fd=hidden)
        except OSError as error:
            if error.errno in _CANNOT_HIDE:  # A full or read-only folder must still be delivered from.
                return
            raise
        claim.folder, claim.hidden_at = path, f"{path}/{claim.name}"
        opened, claim.found = claim.found, os.stat(claim.name, dir_fd=hidden, follow_symlinks=False)
        if not self._is_same_file(opened, claim.found):  # The sender replaced it between the open and the rename.
            with contextlib.suppress(NameTaken):
                self.release(claim)
            raise NotReady(_CHANGED)

    def _resume(self, claim: LocalClaim) -> None:
        """Take over an earlier run's claim."""
        self._hideouts.add(claim.folder)
        landed, hidden = self.folders.pair(claim.folder.rpartition("/")[0], claim.folder)
        self._unflushed.update((claim.folder, claim.folder.rpartition("/")[0]))
        with contextlib.suppress(FileNotFoundError):
            twin = os.stat(claim.name, dir_fd=landed, follow_symlinks=False)
            if claim.found.st_nlink > 1 and os.path.samestat(twin, claim.found):
                os.unlink(claim.name, dir_fd=hidden)  # That run was cut off between the link and unlink of a release.
                raise Absent("it was put back")
        claim.hidden_at = claim.entry.path

    def _is_same_file(self, then: os.stat_result, now: os.stat_result) -> bool:
        same_inode = now.st_ino == then.st_ino or not self._filesystem.local
        return same_inode and now.st_size == then.st_size and now.st_mtime_ns == then.st_mtime_ns

    def _is_unchanged(self, claim: LocalClaim, now: os.stat_result) -> bool:
        # Claiming another link to the file moves its ctime, and a share may report our own rename late.
        ctime_misleads = claim.hidden_at and (claim.found.st_nlink > 1 or not self._filesystem.local)
        return self._is_same_file(claim.found, now) and bool(
            now.st_ctime_ns == claim.found.st_ctime_ns or ctime_misleads
        )


def _is_listed_version(found: os.stat_result, entry: Entry) -> bool:
    same = entry.identity == identity_of(found, True) or entry.identity == identity_of(found, False)
    return same and (found.st_ctime_ns == entry.changed_ns or found.st_nlink > 1)
