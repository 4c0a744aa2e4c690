"""Time each command and setting on one date's files, at several counts, through the command line and the Python API.

features.py [--cases withdraw prune] [--files 10 1000 10000] [--interfaces cli api]
"""

import argparse
import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

from common import timed

DATE = "2024-01-15"
STAMPSYNC = [sys.executable, "-m", "stampsync"]
ROSTER = 'roster = "stores.csv"\n'
LOAD = '[[feed.step]]\ntype = "load"\ntable = "sales"\n'
COPY = '[[feed.step]]\ntype = "copy"\nto = "second/"\n'
WITHDRAW = f"withdraw * --date {DATE} --reason r --yes"


def once(settings):
    return settings, [], f"once --date {DATE}", f"list(once(date='{DATE}'))"


# Settings; what follows the first delivery, untimed; the command; and the same through the API.
CASES = {
    "once": once(""),
    "roster-file": once(ROSTER),
    "same_file": once('same_file = ["store"]'),
    "reject-unusual": once('on_unusual = "reject"'),
    "gzip": once(""),
    "table-check": once('[[feed.check]]\ntype = "table"\nmin_rows = 1'),
    "command-check": once('[[feed.check]]\ntype = "command"\ncommand = ["true", "{path}"]'),
    "copy": once(COPY),
    "strict-retry": (ROSTER + LOAD, ["once"], f"once --strict --date {DATE}", f"list(once(date='{DATE}'))"),
    "withdraw": (ROSTER, ["once"], WITHDRAW, f"withdraw('*', date='{DATE}', reason='r')"),
    "unload": (LOAD, ["once"], WITHDRAW, f"withdraw('*', date='{DATE}', reason='r')"),
    "release": (ROSTER, ["once", WITHDRAW], "release * --reason r --yes", "release('*', reason='r')"),
    "redate": (
        ROSTER,
        ["once"],
        f"redate * --date {DATE} --as 2024-01-14 --reason r --yes",
        f"redate('*', date='{DATE}', as_date='2024-01-14', reason='r')",
    ),
    "excuse": (ROSTER, ["once"], "excuse --date 2024-01-16 --reason r", "excuse(date='2024-01-16', reason='r')"),
    "rerun": (LOAD, ["once"], f"rerun --date {DATE}", f"rerun(date='{DATE}')"),
    "adopt": (ROSTER, ["once"], "adopt --state new", "adopt(state='new')"),
    "prune": ('retain = "1d"', ["once"], "prune --yes", "prune()"),
    "wait": (ROSTER + LOAD, ["once"], f"wait --date {DATE}", f"assert wait('{DATE}')"),
    "status": (ROSTER + LOAD, ["once"], f"status --date {DATE}", f"status('{DATE}')"),
    "log-latest": (ROSTER, ["once"], f"log --latest --date {DATE}", f"log(date='{DATE}', latest=True)"),
    "ledger-copy": ("", ["once"], "ledger copy backup", None),
}


def prepare(home, case, files):
    settings, before, *_ = CASES[case]
    stores, extension = [f"S{number:06}" for number in range(files)], ".csv.gz" if case == "gzip" else ".csv"
    (home / "stores.csv").write_text("\n".join(["store", *stores]))
    feed = f'name = "sales"\nsource = "landing"\ndestination = "raw"\nmatch = "{{store}}_{{date:%Y%m%d}}{extension}"'
    (home / "stampsync.toml").write_text(f"[[feed]]\n{feed}\nsettle = 0\n{settings}")
    (home / "landing").mkdir()
    for store in stores:
        data = "".join(["id,item,amount\n", *(f"{row},{store},{row * 37 % 100}.50\n" for row in range(100))]).encode()
        (home / f"landing/{store}_20240115{extension}").write_bytes(gzip.compress(data) if case == "gzip" else data)
    for command in before:
        subprocess.run([*STAMPSYNC, *command.split()], cwd=home, check=True, capture_output=True)


def measure(case, files, interface, disk):
    *_, command, call = CASES[case]
    if interface == "api" and not call:
        return "-"
    with tempfile.TemporaryDirectory(dir=disk) as home:
        prepare(Path(home), case, files)
        through_api = [sys.executable, "-c", f"from stampsync import *; {call}"]
        return f"{timed(through_api if interface == 'api' else [*STAMPSYNC, *command.split()], home, flush=False):.2f}"


def main(cases, files, interfaces, disk):
    columns = [(count, interface) for interface in interfaces for count in files]
    print("| seconds |", " | ".join(f"{count:,}, {interface}" for count, interface in columns), "|")
    for case in cases:
        print(f"| {case} |", " | ".join(measure(case, *column, disk) for column in columns), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--files", nargs="+", type=int, default=[10, 1000, 10_000])
    parser.add_argument("--interfaces", nargs="+", choices=["cli", "api"], default=["cli", "api"])
    parser.add_argument("--disk", default="/var/tmp", help="a folder on the filesystem to use")
    main(**vars(parser.parse_args()))
