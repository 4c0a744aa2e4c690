"""Three senders write while the watcher is killed at random and `once` runs beside it. Each file must arrive once.

python tests/benchmarks/soak.py [--files 100000] [--rate 1000] [--seed 1] [--kill-every 3]

With `--kill-every 0` one watcher lives through it all, which shows whether its memory stays flat.
"""

import argparse
import contextlib
import random
import re
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

DATE = "date=2024-01-15"
FOLDER_FILES = 50


def content(name):
    return f"{name}\n".encode() * random.Random(name).randint(1, 200)


def paced(count, rate):
    began = time.monotonic()
    for number in range(count):
        time.sleep(max(0, began + number / rate - time.monotonic()))
        yield number


def send_in_place(home, count, rate):
    (folder := home / "landing/in_place" / DATE).mkdir(parents=True)
    for number in paced(count, rate):
        data = content(name := f"a{number}")
        with open(folder / f"{name}.csv", "wb", buffering=0) as file:
            file.write(data[:2])
            time.sleep(0.05 if number % 100 == 0 else 0)
            file.write(data[2:])
        yield name


def send_by_rename(home, count, rate):
    (folder := home / "landing/renamed" / DATE).mkdir(parents=True)
    for number in paced(count, rate):
        name = f"b{number}"
        (part := folder / f"{name}.csv.part").write_bytes(content(name))
        part.rename(folder / f"{name}.csv")
        yield name


def send_folders(home, count, rate):
    for number in paced(count, rate):
        (folder := home / "outside" / DATE).mkdir(parents=True, exist_ok=True)
        name = f"c{number}"
        (folder / f"{name}.csv").write_bytes(content(name))
        if (number + 1) % FOLDER_FILES == 0 or number + 1 == count:
            folder.parent.rename(home / f"landing/batch{number}")
        yield name


def start(home, command):
    with open(home / "output.log", "ab") as log:
        arguments = [sys.executable, "-m", "stampsync", command, "landing", "raw", "--settle", "0", "-q"]
        return subprocess.Popen(arguments, cwd=home, stdout=log, stderr=log)


def run_once_often(home, sent, chance):
    codes = []
    while not sent.wait(chance.uniform(0, 2)):
        codes.append(start(home, "once").wait())
    return codes


def megabytes(process):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6


def leftovers(home):
    hidden = [*(home / "landing").rglob(".*"), *(home / "raw").glob(".*")]
    return hidden + list((home / "landing").rglob("*.csv"))


def verify(home, names):
    archive = sorted((path.name, path) for path in (home / "raw").rglob("*") if path.is_file())
    assert [name for name, _ in archive] == sorted(f"{name}_20240115.csv" for name in names)
    assert all(path.read_bytes() == content(name.partition("_")[0]) for name, path in archive)
    with contextlib.closing(sqlite3.connect(home / ".stampsync/ledger.sqlite")) as ledger:
        rows = ledger.execute("SELECT outcome, count(*), count(DISTINCT source) FROM files GROUP BY 1").fetchall()
    assert rows == [("delivered", len(names), len(names))], rows
    # Between making a file and writing to it, a sender cannot be seen; with --settle 0 it is empty for that instant.
    complaints = [line for line in (home / "output.log").read_text().splitlines() if not line.endswith("it is empty")]
    assert not complaints, complaints[:10]


def soak(home, files, rate, seed, kill_every):
    (home / "landing").mkdir(exist_ok=True)
    chance, sent, kills, memory = random.Random(seed), threading.Event(), 0, []
    senders = [send_in_place, send_by_rename, send_folders]
    watcher = start(home, "watch")
    with ThreadPoolExecutor(4) as pool:
        try:
            sending = [pool.submit(list, send(home, (files + n) // 3, rate / 3)) for n, send in enumerate(senders)]
            onces = pool.submit(run_once_often, home, sent, random.Random(-seed))
            while not all(sender.done() for sender in sending):
                time.sleep(chance.uniform(0, 2 * kill_every) if kill_every else 1)
                assert watcher.poll() is None, "the watcher ended by itself"
                memory.append(megabytes(watcher))
                if kill_every:
                    watcher.kill()
                    watcher.wait()
                    watcher, kills = start(home, "watch"), kills + 1
            sent.set()
            assert not any(onces.result()), onces.result()
            give_up = time.monotonic() + 120
            while True:
                with contextlib.suppress(FileNotFoundError):  # A hidden folder went while it was listed.
                    if not (left := leftovers(home)):
                        break
                    assert time.monotonic() < give_up, left[:10]
                time.sleep(0.2)
        finally:
            sent.set()
            watcher.terminate()
            watcher.wait()
    names = [name for sender in sending for name in sender.result()]
    verify(home, names)
    return {"files": len(names), "kills": kills, "runs of once": len(onces.result()), "memory": memory}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--rate", type=float, default=1000, help="files a second")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kill-every", type=float, default=3, help="mean seconds between kills, or 0 for none")
    with tempfile.TemporaryDirectory() as folder:
        result = soak(Path(folder), **vars(parser.parse_args()))
    memory = result.pop("memory")
    print("each file arrived once, whole:", result)
    print("watcher's MB at each tenth:", *(f"{memory[(len(memory) - 1) * tenth // 10]:.1f}" for tenth in range(1, 11)))
