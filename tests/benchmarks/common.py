"""What the local benchmarks share."""

import os
import random
import shutil
import subprocess
import time

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def land(folder, sizes):
    """Write files of random bytes; `sizes` yields (path, size)."""
    block = random.Random(1).randbytes(8 * MIB)
    for number, (path, size) in enumerate(sizes):
        file = os.path.join(folder, path)
        os.makedirs(os.path.dirname(file), exist_ok=True)
        with open(file, "wb") as out:
            size -= out.write(f"{number:016}".encode()[:size])
            while size:
                size -= out.write(memoryview(block)[:size])


def flat(count, size):
    return ((f"f{number:07}.csv", size) for number in range(count))


def clear(*folders):
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def timed(command, cwd, *, flush=True):
    """Time a command, and then the flush of whatever it left in memory."""
    os.sync()
    start = time.perf_counter()
    subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    if flush:
        subprocess.run(["sync", "-f", cwd], check=True)
    return time.perf_counter() - start


def count_files(folder):
    return sum(len(files) for _, _, files in os.walk(folder))
