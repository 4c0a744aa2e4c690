import datetime as dt
import time

import pytest

from stampsync.config import Choice, load_config
from stampsync.engine.context import Run
from stampsync.engine.run import run_once
from stampsync.ledger import Ledger

STORES = """
match = "store_{store}_{date:%Y%m%d}.csv"
expect = { store = ["A", "B", "C", "D"] }
due = "06:00"
"""


@pytest.fixture
def stores(site):
    """A site that expects stores A to D by 06:00 UTC. `run_at` runs the engine as if it were that time."""

    def configure(settings=""):
        site.feed(STORES + settings, top='timezone = "UTC"')

    def run_at(moment):
        config = load_config(Choice(config=site.home / "stampsync.toml", settle=0))
        now = dt.datetime.fromisoformat(f"{moment}Z").timestamp()
        with Ledger(config.state) as ledger:
            return list(run_once(Run(config, ledger, clock=lambda: now)))

    site.configure, site.run_at = configure, run_at
    configure()
    return site


@pytest.fixture
def today():
    """The date in UTC, which stays so for the next half minute."""
    if (left := 86_400 - time.time() % 86_400) < 30:
        time.sleep(left)
    return dt.datetime.now(dt.UTC).date()


@pytest.fixture
def odd_names():
    return ["<img src=x>.csv", "\x1b[2J\x1b]0;title\x07.csv", "two\nlines.csv", "caf\udce9.csv", "back\\slash%_.csv"]
