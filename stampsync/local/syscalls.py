"""Every call that differs between systems. Where Linux offers more, the rest take the POSIX way."""

import ctypes
import fcntl
import os
import resource
import signal
import sys
from functools import cache
from typing import NamedTuple

from stampsync.plugin.disk import UNSUPPORTED

LINUX = sys.platform == "linux"

_libc = ctypes.CDLL(None, use_errno=True)
_renameat2 = getattr(_libc, "renameat2", None)
_PATHS = (sys.getfilesystemencoding(), sys.getfilesystemencodeerrors())
_HARMLESS_SIGNAL = int(signal.SIGURG)
_RENAME_NOREPLACE = 1
_SYNC_FILE_RANGE_WAIT, _SYNC_FILE_RANGE_WRITE = 1, 2
_FALLOC_FL_KEEP_SIZE = 1
_STATX_BTIME, _STATX_ATTR_MOUNT_ROOT = 0x800, 0x2000
_CAP_LEASE = 28
_EXT4, _XFS, _BTRFS, _F2FS, _TMPFS = 0xEF53, 0x58465342, 0x9123683E, 0xF2F52010, 0x01021994
_ZFS, _OVERLAY, _BCACHEFS = 0x2FC12FC1, 0x794C7630, 0xCA451A4E


class Filesystem(NamedTuple):
    local: bool
    """Only this kernel writes to it: leases, inode numbers, events and cached pages can be believed."""
    flushes_whole: bool
    """`syncfs` flushes it, and reports failed writes."""


def filesystem_of(fd: int) -> Filesystem:
    if not LINUX:
        return Filesystem(local=False, flushes_whole=False)
    statfs = (ctypes.c_long * 32)()
    _check(_libc.fstatfs(fd, statfs))
    kind = statfs[0] & 0xFFFFFFFF
    plain = kind in (_EXT4, _XFS, _BTRFS, _F2FS, _TMPFS)
    return Filesystem(plain or kind in (_ZFS, _OVERLAY, _BCACHEFS), plain and _kernel() >= (5, 8))


def flush_filesystem(fd: int) -> None:
    """It reports only the writes that failed since `fd` was opened."""
    _check(_libc.syncfs(fd))


def start_writeback(fd: int, offset: int, length: int) -> None:
    """Let the device work while we go on. It promises nothing; the flush reports any error."""
    if LINUX:
        _libc.sync_file_range(fd, ctypes.c_int64(offset), ctypes.c_int64(length), _SYNC_FILE_RANGE_WRITE)


def finish_writeback(fd: int, offset: int, length: int) -> None:
    """Wait for a range and free its pages, so that a long copy reuses memory. Like a flush, it uses up an error."""
    if LINUX:
        _check(_libc.sync_file_range(fd, ctypes.c_int64(offset), ctypes.c_int64(length), _SYNC_FILE_RANGE_WAIT))
        os.posix_fadvise(fd, offset, length, os.POSIX_FADV_DONTNEED)


def reserve(fd: int, size: int) -> None:
    """Ask for a file's space in one piece. Any lack of it shows again in the writes."""
    if LINUX:
        _libc.fallocate(fd, _FALLOC_FL_KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(size))


def drop_cache(fd: int) -> None:
    """Make the next read come from the storage. Pages that are not flushed yet stay."""
    if sys.platform == "darwin":
        fcntl.fcntl(fd, fcntl.F_NOCACHE, 1)
    elif hasattr(os, "posix_fadvise"):
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)


def start_reading(fd: int, length: int) -> None:
    """Let the device fetch the start of a file while we go on."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(fd, 0, length, os.POSIX_FADV_WILLNEED)


def rename_new(old_folder: int, old: str, new_folder: int, new: str) -> None:
    """Rename, or raise FileExistsError. Where it takes two calls, a crash can leave both names."""
    if LINUX and _renameat2:
        if not _renameat2(old_folder, old.encode(*_PATHS), new_folder, new.encode(*_PATHS), _RENAME_NOREPLACE):
            return
        if ctypes.get_errno() not in UNSUPPORTED:
            _check(-1)
    os.link(old, new, src_dir_fd=old_folder, dst_dir_fd=new_folder, follow_symlinks=False)
    os.unlink(old, dir_fd=old_folder)


def open_own_descriptors(wanted: int) -> int | None:
    """Open the folder through which unnamed files get a name, if so many of them can be kept open."""
    if not LINUX or wanted > resource.getrlimit(resource.RLIMIT_NOFILE)[0]:
        return None
    try:
        return os.open("/proc/self/fd", os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return None


def allow_many_descriptors() -> None:
    if LINUX:
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def create_unnamed(folder: int, mode: int) -> int:
    """It costs less than a name that is made only to be changed, and a crash leaves nothing of it."""
    return os.open(".", os.O_RDWR | os.O_TMPFILE, mode, dir_fd=folder)


def name_unnamed(own_descriptors: int, fd: int, folder: int, name: str) -> None:
    """Give it its name, or raise FileExistsError."""
    os.link(str(fd), name, src_dir_fd=own_descriptors, dst_dir_fd=folder)


def may_lease(owner: int) -> bool:
    return LINUX and _leases_are_on() and (owner == (user := os.geteuid()) or _has_cap_lease(user))


def take_lease(fd: int) -> bool:
    """Take a read lease until `fd` closes, if allowed. Raise BlockingIOError if a writer has the file open."""
    fcntl.fcntl(fd, fcntl.F_SETSIG, _HARMLESS_SIGNAL)  # A broken lease sends SIGIO otherwise, which kills.
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True


def lease_is_unbroken(fd: int) -> bool:
    return fcntl.fcntl(fd, fcntl.F_GETLEASE) == fcntl.F_RDLCK


def drop_lease(fd: int) -> None:
    fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)


def extended_attributes(fd: int) -> list[str]:
    """ACLs are among them."""
    try:
        return os.listxattr(fd)
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
        return []


def created_ns(path: str) -> int | None:
    """Give a file's birth time, where the filesystem keeps one."""
    if (statx := _statx(path, _STATX_BTIME)) is None:
        born = getattr(os.lstat(path), "st_birthtime", None)
        return None if born is None else int(born * 1e9)
    words = (ctypes.c_uint32 * 64).from_buffer(statx)
    return int(statx[10] * 10**9 + words[22]) if words[0] & _STATX_BTIME else None


def is_mount_point(path: str) -> bool:
    """Only `statx` sees a bind mount from the same filesystem."""
    if (statx := _statx(os.path.join(path, "."), 0)) and statx[7] & _STATX_ATTR_MOUNT_ROOT:
        return bool(statx[1] & _STATX_ATTR_MOUNT_ROOT)
    return os.path.ismount(path)


def _statx(path: str, wanted: int) -> "ctypes.Array[ctypes.c_int64] | None":
    at_cwd, no_follow, statx = -100, 0x100, (ctypes.c_int64 * 32)()
    failed = not (LINUX and hasattr(_libc, "statx")) or _libc.statx(at_cwd, os.fsencode(path), no_follow, wanted, statx)
    return None if failed else statx


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@cache
def _kernel() -> tuple[int, int]:
    major, minor = [*os.uname().release.replace("-", ".").split("."), "0"][:2]
    return int(major), int(minor) if minor.isdigit() else 0


@cache
def _has_cap_lease(user: int) -> bool:
    version_3 = 0x20080522
    header, sets = (ctypes.c_uint32 * 2)(version_3, 0), (ctypes.c_uint32 * 6)()
    # In a rootless container the capability is listed, and the kernel does not honour it.
    in_first_namespace = _kernel_says("/proc/self/uid_map") == ["0", "0", "4294967295"]
    return in_first_namespace and not _libc.capget(header, sets) and bool(sets[0] >> _CAP_LEASE & 1)


@cache
def _leases_are_on() -> bool:
    return _kernel_says("/proc/sys/fs/leases-enable") != ["0"]


def _kernel_says(path: str) -> list[str]:
    try:
        with open(path, encoding="utf-8") as file:
            return file.read().split()
    except OSError:
        return []
