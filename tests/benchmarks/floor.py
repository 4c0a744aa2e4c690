"""The system calls of a guarded move and nothing else: no hash, ledger, names or events.

floor.py SOURCE DESTINATION     for one flat folder, on one forked process per core
"""

import fcntl
import os
import signal
import sys

from stampsync.local import syscalls

BATCH, CHUNK = 1000, 1 << 20


def copy(name, landing, hideout, staging):
    os.stat(name, dir_fd=landing)
    source = os.open(name, os.O_RDONLY, dir_fd=landing)
    fcntl.fcntl(source, fcntl.F_SETSIG, signal.SIGURG)
    fcntl.fcntl(source, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    size = os.fstat(source).st_size
    os.rename(name, name, src_dir_fd=landing, dst_dir_fd=hideout)
    os.stat(name, dir_fd=hideout)
    target = syscalls.create_unnamed(staging, 0o644)
    if size >= CHUNK:
        syscalls.reserve(target, size)
    for offset in range(0, size, CHUNK):
        os.pread(target, os.write(target, os.pread(source, min(CHUNK, size), offset)), offset)
        if size >= CHUNK:
            syscalls.start_writeback(target, offset, CHUNK)
    fcntl.fcntl(source, fcntl.F_GETLEASE)
    os.utime(target, ns=(0, 0))
    os.close(source)
    return target


def move(names, landing, archive):
    own = f".{names[0]}"
    hideout, staging = (os.mkdir(own, dir_fd=fd) or os.open(own, os.O_RDONLY, dir_fd=fd) for fd in (landing, archive))
    copies = {name: copy(name, landing, hideout, staging) for name in names}
    syscalls.flush_filesystem(archive)
    descriptors = syscalls.open_own_descriptors(BATCH)
    for name, fd in copies.items():
        syscalls.name_unnamed(descriptors, fd, archive, name)
        os.close(fd)
    syscalls.flush_filesystem(archive)
    for name in names:
        os.stat(name, dir_fd=hideout)
        os.unlink(name, dir_fd=hideout)


if __name__ == "__main__":
    landing, archive = (os.open(path, os.O_RDONLY) for path in sys.argv[1:])
    everything, cores = sorted(os.listdir(landing)), os.cpu_count()
    syscalls.allow_many_descriptors()
    for core in range(cores):
        if os.fork() == 0:
            mine = everything[core::cores]
            for start in range(0, len(mine), BATCH):
                move(mine[start : start + BATCH], landing, archive)
            os._exit(0)
    sys.exit(any([os.wait()[1] for _ in range(cores)]))  # noqa: C419
