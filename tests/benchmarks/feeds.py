"""What a thousand feeds cost, under Linux's default limit of 1,024 descriptors."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FEEDS = 1000


def limit():
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))


def start(home, command):
    arguments = [sys.executable, "-m", "stampsync", command, "-q", "--settle", "0"]
    return subprocess.Popen(arguments, cwd=home, preexec_fn=limit)


def timed(home):
    began = time.perf_counter()
    if start(home, "once").wait():
        raise SystemExit("the run failed")
    return time.perf_counter() - began


def cpu_seconds(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
    home = Path(folder)
    sources = [home / f"landing/{number}" for number in range(FEEDS)]
    for source in sources:
        source.mkdir(parents=True)
    tables = (f'[[feed]]\nname = "{n}"\nsource = "landing/{n}"\ndestination = "raw/{n}"\n' for n in range(FEEDS))
    (home / "stampsync.toml").write_text("".join(tables))
    print(f"once, with nothing to do: {statistics.median(timed(home) for _ in range(5)):.2f} s")
    watcher = start(home, "watch")
    try:
        time.sleep(4)
        began = time.perf_counter()
        for source in sources:
            (source / "a.csv").write_text("a\n1\n")
        while len(list(home.glob("raw/*/date=*/a_*"))) < FEEDS and time.perf_counter() - began < 60:
            time.sleep(0.5)
        print(f"watch: {len(list(home.glob('raw/*/date=*/a_*')))} delivered in {time.perf_counter() - began:.1f} s")
        time.sleep(1)
        used = cpu_seconds(watcher.pid)
        time.sleep(5)
        pages = int(Path(f"/proc/{watcher.pid}/statm").read_text().split()[1])
        share = (cpu_seconds(watcher.pid) - used) / 5
        print(f"idle: {pages * os.sysconf('SC_PAGE_SIZE') / 1e6:.0f} MB, {share:.1%} of a core")
    finally:
        watcher.terminate()
        watcher.wait()
