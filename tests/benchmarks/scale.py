"""How `stampsync once` grows with its work, and what each way of calling it costs."""

import argparse
import contextlib
import datetime as dt
import os
import signal
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from common import GIB, KIB, MIB, count_files, flat, land, timed, with_memory

ONCE = ["stampsync", "once", "--settle", "0"]


class Site:
    def __init__(self, stack, settings=""):
        self.home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=OPTIONS.disk)))
        self.landing = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=OPTIONS.other)))
        feed = f'[[feed]]\nname = "sales"\nsource = "{self.landing}"\ndestination = "raw"\n{settings}'
        (self.home / "stampsync.toml").write_text(feed)

    def ten_files(self):
        land(self.landing, ((f"{os.urandom(6).hex()}.csv", 4 * KIB) for _ in range(10)))
        return self.time(ONCE)

    def time(self, command):
        """With no `sync` around it, which would wait for other programs."""
        start = time.perf_counter()
        subprocess.run(command, cwd=self.home, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start


def in_turns(rounds, **trials):
    seconds = [[trial() for trial in trials.values()] for _ in range(rounds)]
    return dict(zip(trials, map(statistics.median, zip(*seconds, strict=True)), strict=True))


def show(medians):
    first = next(iter(medians.values()))
    for name, seconds in medians.items():
        print(f"  {name:14} {seconds:7.3f} s  {seconds / first:5.2f}x the first", flush=True)


def idle(stack):
    site = Site(stack)
    commands = {"python": [sys.executable, "-c", "pass"], "nothing_to_do": ONCE}
    show(in_turns(21, **{name: lambda c=c: timed(c, site.home, flush=False) for name, c in commands.items()}))


def unchanged(stack):
    site = Site(stack, "keep_source = true")
    land(site.landing, flat(100_000, 100))
    commands = {"rsync": ["rsync", "-a", f"{site.landing}/", "mirror/"], "stampsync": ONCE}
    stat_all = f"import os; os.chdir('{site.landing}')\nfor name in os.listdir(): os.lstat(name)"
    commands["stat_alone"] = [sys.executable, "-c", stat_all]
    for command in commands.values():
        timed(command, site.home)
    show(in_turns(5, **{name: lambda c=c: timed(c, site.home) for name, c in commands.items()}))


def verify(stack):
    """With the caches dropped, which needs root."""

    def cold(command, site):
        os.sync()
        Path("/proc/sys/vm/drop_caches").write_text("3")
        site.time([command[0], "--help"])  # Only the archive and the ledger are to be cold, not the program.
        return site.time(command)

    commands = {"b3sum": ["find", "raw", "-type", "f", "-exec", "b3sum", "{}", "+"], "verify": ["stampsync", "verify"]}
    for count, size in ((20_000, 4 * KIB), (200, 5 * MIB), (1, GIB)):
        site = Site(stack)
        land(site.landing, flat(count, size))
        site.time(ONCE)
        print(f" {count:,} of {size // KIB:,} KiB")
        show(in_turns(5, **{name: partial(cold, command, site) for name, command in commands.items()}))


def million(stack):
    for count in (100_000, 1_000_000):
        site = Site(stack)
        land(site.landing, flat(count, KIB))
        print("  {:,} files: {:.1f} s, {:.0f} MB".format(count, *with_memory(ONCE, site.home)), flush=True)


def huge(stack):
    site = Site(stack)
    with (site.landing / "holes.bin").open("wb") as file:  # Sparse, to fit in memory; the copy is written in full.
        file.truncate(20 * GIB)
    print("  20 GiB: {:.1f} s, {:.0f} MB".format(*with_memory(ONCE, site.home)))


def fill_ledger(site, rows, per_day):
    """Repeat a real row, for a run of days from 2023-01-01."""
    site.ten_files()
    with contextlib.closing(sqlite3.connect(site.home / ".stampsync/ledger.sqlite")) as ledger, ledger:
        ledger.execute(
            f"""WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {rows}),
                d AS (SELECT date('2023-01-01', (i / {per_day}) || ' days') AS day, 'S' || (i % {per_day}) AS store
                      FROM n)
                INSERT INTO files (route, run, time, outcome, date, source, name, version, size, checksum, fields,
                                   identity, hidden, removed_time)
                SELECT route, run, time, outcome, day, store || '.csv', 'date=' || day || '/' || store || '.csv', 1,
                       size, checksum, json_object('store', store), identity, 1, time
                FROM d, (SELECT * FROM files LIMIT 1)"""
        )


def ledger(stack):
    empty, full = Site(stack), Site(stack)
    fill_ledger(full, 5_000_000, 10_000)
    os.sync()
    show(in_turns(21, new_ledger=empty.ten_files, five_million=full.ten_files))


def roster(stack):
    site = Site(stack, f'match = "{{store}}.csv"\nexpect = {{ store = {[f"S{n}" for n in range(10_000)]} }}')
    fill_ledger(site, 9_900 * 40, 9_900)
    for number in range(9_900 * 40):
        path = site.home / f"raw/date={dt.date(2023, 1, 1) + dt.timedelta(number // 9_900)}/S{number % 9_900}.csv"
        path.parent.mkdir(exist_ok=True)
        path.touch()
    for days in (4, 40):
        last = dt.date(2023, 1, 1) + dt.timedelta(days - 1)
        result = with_memory([*ONCE, "--date", "2023-01-01", "--to", str(last)], site.home)
        print("  10,000 stores, 100 of them missing, {} dates: {:.1f} s, {:.0f} MB".format(days, *result), flush=True)


def neighbour(stack):
    """Beside one flush of 4 KiB, which only queues for the device, and a flush of everything."""
    site = Site(stack)
    medians = in_turns(9, quiet_disk=site.ten_files)
    writing = f"import os\nf = os.open('noise', os.O_WRONLY | os.O_CREAT)\nb = os.urandom({MIB})\n"
    writing += f"while True:\n for n in range(3000): os.pwrite(f, b, n * {MIB})"
    writer = subprocess.Popen([sys.executable, "-c", writing], cwd=site.home)
    one_flush = ["dd", "if=/dev/zero", "of=probe", "bs=4k", "count=1", "conv=fsync", "status=none"]
    try:
        time.sleep(6)
        medians |= in_turns(7, busy_disk=site.ten_files, one_fsync=lambda: site.time(one_flush))
        show(medians | in_turns(3, one_syncfs=lambda: site.time(["sync", "-f", "."])))
    finally:
        writer.kill()
        writer.wait()


def interfaces(stack):
    count = 20_000
    patterns = 'match = "f{store}.csv"\nexpect = { store = %s }' % [f"{n:07}" for n in range(count)]

    def trial(command, settings=""):
        site = Site(stack, settings)
        land(site.landing, flat(count, 4 * KIB))
        seconds = timed(command, site.home) if command else watch(site)
        if count_files(site.home / "raw") != count:
            raise SystemExit(f"{command} did not move every file")
        return seconds

    def watch(site):
        os.sync()
        start = time.perf_counter()
        process = subprocess.Popen(["stampsync", "watch", "--settle", "0"], cwd=site.home, stdout=subprocess.PIPE)
        next(line for line in process.stdout if line.endswith(b" delivered\n"))
        seconds = time.perf_counter() - start
        process.send_signal(signal.SIGTERM)
        process.communicate()
        return seconds

    api = [sys.executable, "-c", "import stampsync\nfor event in stampsync.once(settle=0): pass"]
    trials = {
        "plain": lambda: trial(ONCE),
        "json": lambda: trial([*ONCE, "--json"]),
        "verbose": lambda: trial([*ONCE, "-v"]),
        "roster": lambda: trial(ONCE, patterns),
        "watch": lambda: trial(None),
        "api": lambda: trial(api),
    }
    show(in_turns(3, **trials))


CASES = {
    case.__name__: case for case in (idle, unchanged, verify, neighbour, interfaces, ledger, roster, huge, million)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--disk", default="/var/tmp", help="a folder on the destination's filesystem")
    parser.add_argument("--other", default="/dev/shm", help="a folder on another filesystem")
    OPTIONS = parser.parse_args()
    for name in OPTIONS.cases:
        print(name, flush=True)
        with contextlib.ExitStack() as stack:
            CASES[name](stack)
