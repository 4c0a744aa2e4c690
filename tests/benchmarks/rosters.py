"""What a long history, and judging files, add to a run. Each pair is run in turn, and medians are compared.

`history` moves ten files for a roster file of 10,000 stores, with a year in the ledger and with a day.
`judging` moves 20,000 files of 4 KiB, with the judge and with it taken out, for new senders and for known ones.
"""

import argparse
import datetime as dt
import random
import shutil
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from common import KIB, land, timed

from stampsync.catalog import identify_feeds
from stampsync.config import Choice, load_config
from stampsync.ledger import Ledger
from stampsync.ledger.arrivals import pack_fields
from stampsync.rules.calendars import DAY
from stampsync.rules.habits import RHYTHMS, Sent

FEED = '[[feed]]\nname = "sales"\nsource = "landing"\ndestination = "raw"\nmatch = "{store}_{date}.csv"\nsettle = 0\n'
ROSTER = 'roster = "stores.csv"\ndue = "06:00"\ndue_after_days = 1\n'
ONCE = "import stampsync.cli, stampsync.engine.move.recorder as recorder; %s; stampsync.cli.main()"
JUDGED = [sys.executable, "-c", ONCE % "pass", "once"]
UNJUDGED = [sys.executable, "-c", ONCE % "recorder.Recorder._note_unusual = lambda *_: None", "once"]
TODAY = dt.datetime.now().astimezone().date()
_HISTORY = """
WITH RECURSIVE days(date) AS (SELECT date(:today, :back) UNION ALL SELECT date(date, '+1 day') FROM days
                              WHERE date < date(:today, '-1 day')),
stores(n, store) AS (SELECT 1, 'S00000' UNION ALL SELECT n + 1, printf('S%05d', n) FROM stores WHERE n < :stores)
INSERT INTO files (route, run, time, outcome, date, source, name, version, size, checksum, fields, identity, hidden,
                   removed_time, removed_run)
SELECT 1, 1, 1, 'delivered', date, date || store, date || store, 1, 4096, 'blake3:' || hex(randomblob(32)),
       json_object('store', store), '', 1, 1, 1 FROM days CROSS JOIN stores"""


def build(home, settings, store_count, *, days_of_files=0, days_of_habits=0):
    stores, pick, rhythm = [f"S{number:05}" for number in range(store_count)], random.Random(1), RHYTHMS["day"]
    (home / "landing").mkdir(parents=True)
    (home / "stampsync.toml").write_text(FEED + settings)
    (home / "stores.csv").write_text("store\n" + "\n".join(stores))
    config = load_config(Choice(config=home / "stampsync.toml"))
    periods = [rhythm.number(TODAY - ago * DAY) for ago in range(days_of_habits, 0, -1)]
    with Ledger(config.state) as ledger, ledger.transaction():
        identify_feeds(config, ledger)
        ledger.run("made-up", time.time(), "once", "etl", "host")
        ledger.rosters.mark_checked("sales", time.time())
        entries = [pack_fields({"store": store}).lower() for store in stores]
        for period in periods:
            sent = {entry: Sent(pick.randrange(3000, 5000), pick.getrandbits(32)) for entry in entries}
            ledger.rosters.habits.add("sales", period, sent)
    if days_of_files:
        with closing(sqlite3.connect(config.state / "ledger.sqlite")) as database, database:
            database.executescript("PRAGMA synchronous = OFF; PRAGMA cache_size = -500000")
            database.execute(_HISTORY, {"today": str(TODAY), "back": f"-{days_of_files} days", "stores": store_count})
    return home


def move(home, numbers, command):
    land(home / "landing", ((f"S{number:05}_{TODAY}.csv", 4 * KIB) for number in numbers))
    return timed(command, home)


def compare(label, pairs):
    slow, fast = (statistics.median(seconds) for seconds in zip(*pairs, strict=True))
    print(f"{label}: {slow:.3f} s against {fast:.3f} s, ratio {slow / fast:.3f}, medians of {len(pairs)}", flush=True)


def history(folder, repeats):
    homes = [build(folder / str(n), ROSTER, 10_000, days_of_files=n, days_of_habits=n) for n in (365, 1)]
    rounds = [[move(home, range(10 * turn, 10 * turn + 10), JUDGED) for home in homes] for turn in range(repeats + 1)]
    compare("ten files, with a year of history and with a day", rounds[1:])


def judging(folder, repeats, days_of_habits):
    start = build(folder / "start", "", 20_000, days_of_habits=days_of_habits)

    def once(command):
        shutil.rmtree(folder / "run", ignore_errors=True)
        return move(shutil.copytree(start, folder / "run"), range(20_000), command)

    compare(f"20,000 files with {days_of_habits} before each", [(once(JUDGED), once(UNJUDGED)) for _ in range(repeats)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["history", "judging"])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--earlier", type=int, default=28, help="for judging: each sender's earlier files")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.case == "history":
            history(Path(folder), options.repeats)
        else:
            judging(Path(folder), options.repeats, options.earlier)


if __name__ == "__main__":
    main()
