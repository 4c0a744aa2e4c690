"""The demo: made-up senders and a made-up clock, around the real engine."""

import contextlib
import datetime as dt
import os
import random
import time
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from stampsync.config import Choice, Feed, load_config
from stampsync.config.document import DEFAULT_NAME
from stampsync.engine.context import Run
from stampsync.engine.run import run_once
from stampsync.ledger import Ledger
from stampsync.plugin import ConfigError, Event, StampsyncError, Summary, explain
from stampsync.rules.calendars import DAY, Calendar
from stampsync.rules.dates import Dates, days

FIRST_DATE = dt.date(2024, 1, 15)
HISTORY_DAYS = 28
STORES = [f"ST{number:03}" for number in range(1, 11)]

_HOUR = 3600
_HEADER = "receipt,product,quantity,price\n"
_PRODUCTS = ("kettle", "lamp", "blanket", "basket", "mirror", "chair")
# What goes wrong, by store and by how many days ago.
_HOURS_LATE = {("ST004", 3): 2, ("ST004", 6): 1, ("ST004", 10): 3, ("ST004", 17): 1, ("ST002", 8): 4, ("ST009", 22): 2}
_NEVER_SENT = {("ST008", 11), ("ST008", 12), ("ST008", 13), ("ST001", 24)}
_ONLY_A_HEADER = {("ST010", 5), ("ST003", 19)}
_CORRECTED = {("ST005", 4), ("ST006", 15)}
_MISNAMED = ("ST007", 2)
_CUT_SHORT = ("ST009", 3)
_NEW_STORE, _OPEN_FOR_DAYS = "ST011", 6


class Upload(Struct, frozen=True):
    time: float
    path: str
    text: str


def make_home(folder: Path) -> Path:
    """Make the folders and write the config; give the config's path."""
    try:
        if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
            raise ConfigError(f"{folder} is in use; name a new or empty folder, as in `stampsync demo {folder}-2`")
        for source in ("store_sales", "bank", "stock"):
            (folder / "landing" / source).mkdir(parents=True)
        (folder / DEFAULT_NAME).write_bytes(Path(__file__).with_suffix(".toml").read_bytes())
        opened = Calendar().today(time.time()) - _OPEN_FOR_DAYS * DAY
        rows = ["store,from", *(f"{store}," for store in STORES), f"{_NEW_STORE},{opened}\n"]
        (folder / "stores.csv").write_text("\n".join(rows), encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"cannot make the demo in {folder}: {explain(error)}") from None
    return folder / DEFAULT_NAME


class Demo:
    def __init__(self, config_path: Path) -> None:
        self._config = load_config(Choice(config=config_path))
        self._ledger = Ledger(self._config.state)
        self._sales, self._bank, self._stock = self._config.feeds
        self._random = random.Random(15)
        self.unusual: list[Event] = []

    def close(self) -> None:
        self._ledger.database.close()
        self._config.close()

    def first_morning(self, stores: Iterable[str], minutes_past_due: int) -> Iterator[Event | Summary]:
        """Land these stores' files for the first date, and run as `once --date` does."""
        moment = self._sales.calendar.deadline(FIRST_DATE) + 60 * minutes_past_due
        for store in stores:
            _land(self._sales, Upload(moment, _sales_path(store, FIRST_DATE), self._table(FIRST_DATE)))
        return self._run(self._sales, moment, Dates(FIRST_DATE, FIRST_DATE))

    def play_history(self, now: float) -> None:
        today = self._config.calendar.today(now)
        dates = days(today - (HISTORY_DAYS - 1) * DAY, today)
        self._play(self._sales, [one for date in dates for one in self._store_uploads(date, (today - date).days)], now)
        workdays = [date for date in dates if self._bank.calendar.expects_files(date)]
        self._play(self._bank, [one for date in workdays for one in self._bank_uploads(date, workdays)], now)
        self._play(self._stock, list(map(self._stock_upload, self._stock.calendar.periods(dates))), now)

    def _play(self, feed: Feed, uploads: list[Upload], now: float) -> None:
        """Run after the last upload of each half hour; a run for every file would make the demo slow."""
        past = sorted((upload for upload in uploads if upload.time < now), key=lambda upload: upload.time)
        batches = (list(batch) for _, batch in groupby(past, lambda upload: upload.time // (_HOUR / 2)))
        by_run = {batch[-1].time: batch for batch in batches}
        by_run[now] = []
        self._ledger.rosters.mark_checked(feed.name, min(by_run))  # The years since the first date are not missing.
        for moment, batch in by_run.items():
            for upload in batch:
                _land(feed, upload)
            for event in self._run(feed, moment):
                if event.event == "failed":
                    raise StampsyncError(f"the demo cannot go on: {event.describe()}")
                self.unusual += [event] if isinstance(event, Event) and event.event == "unusual" else []
        for folder in _source(feed).iterdir():
            with contextlib.suppress(OSError):  # Senders' empty folders would bury the few files that are stuck.
                folder.rmdir()

    def _run(self, feed: Feed, moment: float, dates: Dates | None = None) -> Iterator[Event | Summary]:
        return run_once(Run(replace(self._config, feeds=[feed]), self._ledger, dates=dates, clock=lambda: moment))

    def _store_uploads(self, date: dt.date, days_ago: int) -> Iterator[Upload]:
        deadline = self._sales.calendar.deadline(date)
        earliest = self._random.choice((3, 4, 4, 5))
        for store in [*STORES, _NEW_STORE] if days_ago <= _OPEN_FOR_DAYS else STORES:
            case, path, text = (store, days_ago), _sales_path(store, date), self._table(date)
            hours = _HOURS_LATE.get(case, self._random.randrange(3) - earliest)
            moment = deadline + (hours + self._random.uniform(0.1, 0.9)) * _HOUR
            if case == _MISNAMED:
                yield Upload(moment, path.replace("_sales_", "_sale_"), text)
            elif case == ("ST008", 11):
                yield Upload(moment, f"{path}.part", text[:200])
            elif case == _CUT_SHORT:
                yield Upload(moment, path, "".join(text.splitlines(keepends=True)[:8]))
            elif case not in _NEVER_SENT:
                yield Upload(moment, path, _HEADER if case in _ONLY_A_HEADER else text)
            if case in _CORRECTED:
                yield Upload(deadline + 5.5 * _HOUR, path, self._table(date))

    def _bank_uploads(self, date: dt.date, workdays: list[dt.date]) -> Iterator[Upload]:
        hours = 1.5 if date == workdays[-6] else -self._random.uniform(0.2, 2.9)
        moment, path = self._bank.calendar.deadline(date) + hours * _HOUR, f"statement_{date:%Y%m%d}.csv"
        lines = (
            f"{self._random.randrange(10**8):08},{self._random.uniform(5, 900):.2f}\n" for _ in range(date.day + 40)
        )
        yield Upload(moment, path, "reference,amount\n" + "".join(lines))
        if date != workdays[-2]:
            yield Upload(moment, f"{path}.done", "")

    def _stock_upload(self, monday: dt.date) -> Upload:
        moment = self._stock.calendar.deadline(monday) - self._random.uniform(16, 26) * _HOUR
        lines = (f"{product},{self._random.randrange(500)}\n" for product in _PRODUCTS)
        return Upload(moment, f"stock_{monday:%Y%m%d}.csv", "product,count\n" + "".join(lines))

    def _table(self, date: dt.date) -> str:
        pick = self._random
        rows = range(pick.randrange(60, 120) + 70 * (date.weekday() >= 5))
        return _HEADER + "".join(
            f"{row + 1},{pick.choice(_PRODUCTS)},{pick.randint(1, 5)},{pick.uniform(4, 90):.2f}\n" for row in rows
        )


def _sales_path(store: str, date: dt.date) -> str:
    return f"date={date}/store_{store}_sales_{date:%Y%m%d}.csv"


def _source(feed: Feed) -> Path:
    return Path(feed.source.location)


def _land(feed: Feed, upload: Upload) -> None:
    file = _source(feed) / upload.path
    file.parent.mkdir(exist_ok=True)
    file.write_text(upload.text, encoding="utf-8")
    os.utime(file, (upload.time, upload.time))
