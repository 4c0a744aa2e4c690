"""Time from a file's close to its final name, beside `lsyncd -delay 0` and the flushes alone; then idle cost.

python tests/benchmarks/latency.py [--files 200] [--idle 60] [--folder /a/folder/on/the/disk/to/test]
"""

import argparse
import contextlib
import os
import re
import select
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from watchdog.observers.inotify_c import InotifyConstants, inotify_add_watch, inotify_init

DATE = "date=2024-01-15"
DATA = b"id,name\n" * 512
COMMANDS = {
    "stampsync": lambda home: [sys.executable, "-m", "stampsync", "watch", "landing", "raw", "--settle", "0", "-q"],
    "lsyncd": lambda home: ["lsyncd", "-nodaemon", "-delay", "0", "-rsync", home / "landing", home / "raw"],
}


def send(home, name):
    """Give the seconds until the file has its final name. Waiting on inotify leaves the cores to the tool."""
    with contextlib.closing(os.fdopen(inotify_init(), "rb", buffering=0)) as events:
        inotify_add_watch(events.fileno(), bytes(home / "raw" / DATE), InotifyConstants.IN_MOVED_TO)
        with open(home / "landing" / DATE / name, "wb", buffering=0) as file:
            file.write(DATA)
            closed = time.perf_counter()
        assert select.select([events], [], [], 30)[0], f"{name} did not arrive"
        seconds = time.perf_counter() - closed
    assert (home / "raw" / DATE / name).read_bytes() == DATA
    return seconds


def flush(path):
    fd = os.open(path, os.O_RDONLY)
    os.fsync(fd)
    os.close(fd)


def flushes_alone(home, name):
    """What has to be on disk before a final name may show: the claim, the bytes, and the intent."""
    landing, hideout = home / "landing" / DATE, home / "landing" / DATE / f".{name}"
    (landing / name).write_bytes(DATA)
    closed = time.perf_counter()
    hideout.mkdir()
    (landing / name).rename(hideout / name)
    for path in (landing, hideout, hideout / name):
        flush(path)
    with open(home / "intents", "r+b", buffering=0) as intents:
        intents.write(DATA)
        os.fdatasync(intents.fileno())
    (hideout / name).rename(home / "raw" / DATE / name)
    return time.perf_counter() - closed


def idle_cost(process, seconds):
    def used():
        tasks = Path(f"/proc/{process.pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

    before = used()
    time.sleep(seconds)
    memory = int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6
    return f"idle for {seconds} s: {(used() - before) / seconds:.3%} of a core, {memory:.1f} MB"


def main(files, idle, folder):
    with tempfile.TemporaryDirectory(dir=folder) as top, contextlib.ExitStack() as running:
        ways, processes = {"stampsync": send, "lsyncd": send, "flushes alone": flushes_alone}, {}
        for tool in ways:
            for side in ("landing", "raw"):
                Path(top, tool, side, DATE).mkdir(parents=True)
            Path(top, tool, "intents").touch()
        for tool, command in COMMANDS.items():
            home = Path(top, tool)
            processes[tool] = running.enter_context(
                subprocess.Popen(command(home), cwd=home, stdout=subprocess.DEVNULL)
            )
            running.callback(processes[tool].terminate)
        time.sleep(2)
        os.sync()
        times = {tool: [] for tool in ways}
        for number in range(files):
            for tool, way in ways.items():
                times[tool].append(way(Path(top, tool), f"{number}_20240115.csv") * 1000)
                time.sleep(0.06)
        for tool, taken in times.items():
            median, ninth = statistics.median(taken), statistics.quantiles(taken, n=10)[-1]
            ratio = median / statistics.median(times["lsyncd"])
            print(f"{tool:14} median {median:5.2f} ms, 90th percentile {ninth:5.2f} ms, {ratio:.2f} of lsyncd")
        if idle:
            print(idle_cost(processes["stampsync"], idle))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=200)
    parser.add_argument("--idle", type=int, default=60, help="seconds")
    parser.add_argument("--folder")
    main(**vars(parser.parse_args()))
