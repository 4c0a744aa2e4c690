"""Time `status` and `log` on a ledger of a million deliveries, and weigh the page for 500 stores over 90 days.

Each time is a whole process, start-up included, with the ledger in the page cache. The rows are made up, with random
checksums, sizes and times, and are written through the ledger's own code. One file in 500 is missing.
"""

import argparse
import datetime as dt
import random
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import groupby
from pathlib import Path

from stampsync.catalog import identify_feeds
from stampsync.config import Choice, load_config
from stampsync.ledger import Ledger
from stampsync.ledger.arrivals import Arrival, pack_fields

DAYS_IN_ARCHIVE = 14
CONFIG = """[[feed]]
name = "sales"
source = "landing"
destination = "raw"
match = "date={date}/store_{store}_sales_{date:%%Y%%m%%d}.csv"
due = "06:00"
due_after_days = 1
expect = { store = %r }
"""


def made_up(pick, date, store, moment):
    path, size = f"date={date}/store_{store}_sales_{date:%Y%m%d}.csv", pick.randrange(10_000, 900_000)
    checksum, landed = f"blake3:{pick.getrandbits(256):064x}", int(moment * 1e9)
    fields, identity = pack_fields({"store": store}), f"{pick.getrandbits(24)}:{size}:{landed}"
    return Arrival("delivered", str(date), path, path, 1, size, checksum, fields, identity, landed, 1, None)


def build(home, store_count, day_count):
    """Give the name of the last run, its date, and the number of deliveries."""
    stores, pick = [f"ST{number:04}" for number in range(store_count)], random.Random(1)
    (home / "landing").mkdir(parents=True)
    (home / "stampsync.toml").write_text(CONFIG % stores)
    config = load_config(Choice(config=home / "stampsync.toml"))
    feed, today = config.feeds[0], config.calendar.today(time.time())
    with Ledger(config.state) as ledger, ledger.transaction():
        identify_feeds(config, ledger)
        route = ledger.routes.all()[0].id
        for ago in range(day_count, 0, -1):
            date = today - dt.timedelta(days=ago)
            deadline, name = feed.calendar.deadline(date), f"{date:%Y%m%d}T060000-{ago:06x}"
            run, came = ledger.run(name, deadline, "watch", "etl", "host"), pick.sample(stores, len(stores))
            ledger.rosters.update(feed.name, date, [(came.pop(),) for _ in range(store_count // 500)], [], deadline)
            landings = zip(came, sorted(deadline + pick.gauss(-7200, 3000) for _ in came), strict=True)
            for minute, batch in groupby(landings, lambda landing: landing[1] // 60):
                arrivals, moment = [made_up(pick, date, *landing) for landing in batch], 60 * (minute + 1)
                ledger.files.mark_removed(ledger.files.record(route, run, moment, arrivals, None), run, moment)
                for arrival in arrivals if ago <= DAYS_IN_ARCHIVE else ():
                    (path := home / "raw" / arrival.name).parent.mkdir(parents=True, exist_ok=True)
                    with path.open("wb") as file:
                        file.truncate(arrival.size)
        return name, date, ledger.files.last_id()


def timed(home, repeats, *arguments):
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", "stampsync", *arguments], cwd=home, check=True, capture_output=True
        )
        seconds.append(time.perf_counter() - began)
    lines = done.stdout.count(b"\n")
    print(f"{statistics.median(seconds):6.2f} s {lines:7,} lines  {' '.join(arguments)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stores", type=int, default=2000)
    parser.add_argument("--days", type=int, default=502)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder, "large")
        run, date, rows = build(home, options.stores, options.days)
        print(f"{rows:,} deliveries from {options.stores:,} stores; medians of {options.repeats}")
        for arguments in (
            ["log", "--help"],
            ["status"],
            ["status", "--json"],
            ["log", "ST0123", "--date", str(date)],
            ["log", "--date", str(date), "--latest"],
            ["log", "--run", run],
            ["log", "ST0123"],
        ):
            timed(home, options.repeats, *arguments)
        home = Path(folder, "page")
        rows = build(home, 500, 90)[2]
        timed(home, 1, "status", "--days", "91", "--html", "page.html")
        print(f"{(home / 'page.html').stat().st_size / 1e6:6.2f} MB for 500 stores over 90 days, {rows:,} files")


if __name__ == "__main__":
    main()
