"""What one more file costs a watcher, on a date that already has many.

python tests/benchmarks/day.py [--cases merge,load] [--files 1000,10000] [--arrivals 20] [--rows 10] [--rate 20]

Arrivals come in no order of name. Single ones are each awaited until their steps have ended; those of a stream are not.
"""

import argparse
import contextlib
import ctypes
import datetime as dt
import hashlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

STAMPSYNC = [sys.executable, "-m", "stampsync"]
TODAY = dt.datetime.now(dt.UTC).date()
MERGE = '[[feed.step]]\ntype = "merge"\nto = "curated/{date}.csv"\nadd = { store = "{store}" }\n'
LOAD = '[[feed.step]]\ntype = "load"\ntable = "sales"\n'
COMMAND = '[[feed.step]]\ntype = "command"\ncommand = ["true", "{date}"]\n'
ROSTER = 'roster = "stores.csv"\n'


class Case(NamedTuple):
    settings: str = ""
    ends_with: str = "delivered"
    """The event, or the step, that comes last for a file."""
    sidecar: str = ""
    days_ago: int = 0
    in_folders: bool = False
    is_adopted: bool = False
    """To save time, the earlier files are put in the archive and called done."""
    one_name: bool = False
    """Each file is a version of the same one."""


CASES = {
    "no-step": Case(),
    "roster": Case(ROSTER),
    "late": Case(ROSTER, "late", days_ago=1),
    "markers": Case('marker = "{name}.done"\nkeep_source = true', sidecar=".done"),
    "checksums": Case('checksum_file = "{name}.sha256"\nkeep_source = true', sidecar=".sha256"),
    "awaiting-marker": Case('marker = "_SUCCESS"', "waiting"),
    "file-command": Case(COMMAND.replace("{date}", "{path}"), "command", is_adopted=True),
    "date-command": Case(COMMAND, "command"),
    "in-folders": Case(COMMAND, "command", in_folders=True),
    "when-complete": Case(f'{ROSTER}{COMMAND}when = "complete"'),
    "copy": Case('[[feed.step]]\ntype = "copy"\nto = "second/"', "copy", is_adopted=True),
    "merge": Case(MERGE, "merge"),
    "parquet": Case(MERGE.replace(".csv", ".parquet"), "merge"),
    "load": Case(LOAD, "load"),
    "snapshot": Case(f'{LOAD}replace = "table"', "load"),
    "merge-and-load": Case(MERGE + LOAD, "load"),
    "versions": Case(ROSTER, one_name=True),
}


class Site:
    def __init__(self, home, case, files, rows):
        self.home, self.case, self.rows = home, case, rows
        self.date = TODAY - dt.timedelta(case.days_ago)
        self.stores = [f"S{number:06}" for number in range(files + 500)]
        (home / "stores.csv").write_text("\n".join(["store", *self.stores]))
        random.Random(1).shuffle(self.stores)
        feed = 'name = "sales"\nsource = "landing"\ndestination = "raw"\nmatch = "{store}_{date:%Y%m%d}.csv"'
        (home / "stampsync.toml").write_text(f'timezone = "UTC"\n[[feed]]\n{feed}\nsettle = 0\n{case.settings}')
        (home / "landing").mkdir()
        for _ in range(1 if case.one_name else files):
            self.land(f"raw/date={self.date}" if case.is_adopted else "landing")
        self.run(*(["adopt", "--done"] if case.is_adopted else ["once"]), "--date", str(self.date))

    def run(self, *arguments):
        subprocess.run([*STAMPSYNC, *arguments], cwd=self.home, check=True, capture_output=True)

    def land(self, folder="landing"):
        store = self.stores.pop()
        lines = (f"{row},item {hash((int(store[1:]), row)) % 9973},{row * 37 % 100}.50\n" for row in range(self.rows))
        data = "".join(["id,item,amount\n", *lines]).encode()
        store = self.stores[0] if self.case.one_name else store
        path = self.home / folder / (store * self.case.in_folders) / f"{store}_{self.date:%Y%m%d}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        if self.case.sidecar:
            Path(f"{path}{self.case.sidecar}").write_text(hashlib.sha256(data).hexdigest())


class Watcher(contextlib.ExitStack):
    def __init__(self, site):
        super().__init__()
        command = [*STAMPSYNC, "watch", "--json", "--rescan", "1h"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.site, self.process = site, self.enter_context(subprocess.Popen(command, cwd=site.home, **pipes))
        self.callback(self.process.terminate)
        self.clock = ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(self.process.pid, ctypes.byref(self.clock))

    def cpu(self):
        """Seconds, with its children's, which Linux counts only in ticks."""
        ticks = sum(map(int, Path(f"/proc/{self.process.pid}/stat").read_text().split()[15:17]))
        return time.clock_gettime(self.clock.value) + ticks / os.sysconf("SC_CLK_TCK")

    def await_idle(self, seconds=0.15):
        used = -1
        while (now := self.cpu()) - used > 0.001:
            used = now
            time.sleep(seconds)

    def await_end(self):
        for event in map(json.loads, self.process.stdout):
            assert event["event"] != "failed", event
            if self.site.case.ends_with in (event["event"], event.get("step")):
                return
        raise SystemExit("the watcher ended")

    def singles(self, count):
        """Give the mean CPU time and the median delay."""
        before, delays = self.cpu(), []
        for _ in range(count):
            began = time.perf_counter()
            self.site.land()
            self.await_end()
            delays.append(time.perf_counter() - began)
            self.await_idle()
        return (self.cpu() - before) / count, statistics.median(delays)

    def stream(self, count, rate):
        """Give the mean CPU time."""
        before = self.cpu()
        for _ in range(count):
            time.sleep(1 / rate)
            self.site.land()
        if self.site.case.ends_with in ("command", "copy", "merge", "load"):
            self.site.run("wait", "--date", str(self.site.date))
        self.await_idle()
        return (self.cpu() - before) / count


def measure(case, files, arrivals, rows, rate):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        site = Site(Path(home), CASES[case], files, rows)
        with Watcher(site) as watcher:
            for _ in range(files * site.case.one_name):
                site.land()
                watcher.await_end()
            watcher.await_idle(0.5)
            watcher.singles(2)  # These import the libraries.
            cpu, delay = watcher.singles(arrivals)
            streamed = watcher.stream(3 * rate, rate) if rate else 0
        site.land()
        began = time.perf_counter()
        site.run("once")
        return [1000 * seconds for seconds in (cpu, delay, streamed, time.perf_counter() - began)]


def main(cases, files, **options):
    print(f"{'ms for one arrival':18}", *(f"{title:>23}" for title in ("CPU", "delay", "CPU in a stream", "once")))
    for case in cases.split(","):
        few, many = (measure(case, int(count), **options) for count in files.split(","))
        cells = (f"{one:7.1f} {other:7.1f} {other / (one or 1):6.2f}x" for one, other in zip(few, many, strict=True))
        print(f"{case:18}", *cells, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--files", default="1000,10000", help="two sizes of the date")
    parser.add_argument("--arrivals", type=int, default=20)
    parser.add_argument("--rows", type=int, default=10, help="in each file")
    parser.add_argument("--rate", type=int, default=20, help="files a second in the stream; 0 for none")
    main(**vars(parser.parse_args()))
