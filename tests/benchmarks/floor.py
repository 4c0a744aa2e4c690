"""The system calls and the hash of a guarded move, and nothing else: no ledger, dates, checks of names or events.

floor.py SOURCE DESTINATION     on one forked process per core
"""

import fcntl
import os
import signal
import sys

from blake3 import blake3

from stampsync.local import syscalls

BATCH, CHUNK = 1000, 1 << 20


def stage(path, hidden, staging):
    """Claim and hash a file. With a `staging` folder, copy it too, and give the copy's descriptor."""
    os.lstat(path)
    source = os.open(path, os.O_RDONLY)
    fcntl.fcntl(source, fcntl.F_SETSIG, signal.SIGURG)
    fcntl.fcntl(source, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    size, state = os.fstat(source).st_size, blake3()
    os.rename(path, hidden)
    os.lstat(hidden)
    target = staging and syscalls.create_unnamed(staging, 0o644)
    if target and size >= CHUNK:
        syscalls.reserve(target, size)
    for offset in range(0, size, CHUNK):
        state.update(chunk := os.pread(source, min(CHUNK, size), offset))
        if target:
            os.pread(target, os.write(target, chunk), offset)
        if target and size >= CHUNK:
            syscalls.start_writeback(target, offset, CHUNK)
    state.hexdigest()
    fcntl.fcntl(source, fcntl.F_GETLEASE)
    os.utime(target, ns=(0, 0)) if target else os.listxattr(source)
    os.close(source)
    return target


def move(files, landing, archive):
    own, folders = f".{os.urandom(8).hex()}", {folder for folder, _ in files}
    staging = os.fstat(landing).st_dev != os.fstat(archive).st_dev and archive
    for folder in folders:
        os.mkdir(f"{folder}/{own}")
    copies = [stage(f"{folder}/{name}", f"{folder}/{own}/{name}", staging) for folder, name in files]
    syscalls.flush_filesystem(archive)
    for folder in folders:
        os.makedirs(f"{sys.argv[2]}/{folder}/date", exist_ok=True)
    descriptors = syscalls.open_own_descriptors(BATCH)
    for (folder, name), copy in zip(files, copies, strict=True):
        if copy:
            syscalls.name_unnamed(descriptors, copy, archive, f"{folder}/date/{name}")
            os.close(copy)
        else:
            os.lstat(hidden := f"{folder}/{own}/{name}")
            syscalls.rename_new(landing, hidden, archive, f"{folder}/date/{name}")
    syscalls.flush_filesystem(archive)
    for folder, name in files if staging else ():
        os.lstat(hidden := f"{folder}/{own}/{name}")
        os.unlink(hidden)
    for folder in folders:
        os.rmdir(f"{folder}/{own}")


if __name__ == "__main__":
    landing, archive = (os.open(path, os.O_RDONLY) for path in sys.argv[1:])
    os.chdir(landing)
    everything, cores = [(folder, name) for folder, _, names in os.walk(".") for name in names], os.cpu_count()
    size = min(BATCH, -(-len(everything) // cores))
    syscalls.allow_many_descriptors()
    for core in range(cores):
        if os.fork() == 0:
            for start in range(core * size, len(everything), cores * size):
                move(everything[start : start + size], landing, archive)
            os._exit(0)
    sys.exit(any([os.wait()[1] for _ in range(cores)]))  # noqa: C419
