"""What the local benchmarks share."""

import os
import random
import shutil
import subprocess
import time
from pathlib import Path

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


def with_memory(command, cwd):
    """Give the seconds, and the peak in MB of the resident memory of the process and all that it has started."""
    os.sync()
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, _resident_bytes(process.pid))
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, peak / 1e6


def _resident_bytes(pid):
    try:
        children = [one for task in Path(f"/proc/{pid}/task").glob("*/children") for one in task.read_text().split()]
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return 0
    return own + sum(map(_resident_bytes, children))


def count_files(folder):
    return sum(len(files) for _, _, files in os.walk(folder))
