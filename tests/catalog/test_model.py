"""Arrivals and mishaps in any order, against a model: a dict of what each store last sent for each date."""

import collections
import itertools
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from stampsync.config import Choice
from stampsync.query.context import Query
from stampsync.query.log import LogSearch

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
STORES, DATES = ["A", "B"], ["2024-01-15", "2024-01-16"]
SETTINGS = 'match = "{store}_{date}.csv"\nexpect = { store = ["A", "B"] }'


class Model(RuleBasedStateMachine):
    def __init__(self, shop):
        super().__init__()
        self.shop, self.counter = shop, itertools.count(1)
        self.versions, self.sent, self.withdrawn = collections.defaultdict(list), [], []
        self.has_repairs = False
        shop.configure(SETTINGS)

    @property
    def current(self):
        return {key: numbers[-1] for key, numbers in self.versions.items() if numbers}

    def teardown(self):
        shutil.rmtree(self.shop.home)

    @rule(store=st.sampled_from(STORES), date=st.sampled_from(DATES), kill=st.none() | st.integers(0, 30))
    def arrive_or_correct(self, store, date, kill):
        self.versions[store, date].append(number := next(self.counter))
        self.sent.append((f"{store}_{date}.csv", number, 1_700_000_000 + number))
        self.send(self.sent[-1], kill)

    @precondition(lambda self: self.current)
    @rule(choice=st.integers(0, 99), command=st.sampled_from(["withdraw", "redate", "rerun"]))
    def put_right(self, choice, command):
        self.run_and_compare()
        store, date = key = sorted(self.current)[choice % len(self.current)]
        other = DATES[date == DATES[0]]
        if command == "rerun":
            self.shop.repair("rerun", date=date)
        elif command == "withdraw":
            self.withdrawn.append((key, self.versions[key].pop()))
            self.shop.repair("withdraw", f"{store}_*", date=date, reason="wrong")
        else:
            self.versions[store, other].append(self.versions[key].pop())
            self.shop.repair("redate", f"{store}_*", date=date, as_date=other, reason="a slip")
        self.has_repairs |= command != "rerun"
        self.run_and_compare()

    @precondition(lambda self: len(self.withdrawn) == 1)
    @rule()
    def release(self):
        key, number = self.withdrawn.pop()
        self.versions[key].append(number)
        self.shop.repair("release", "*", reason="it was right")
        self.run_and_compare()

    @precondition(lambda self: self.sent)
    @rule(choice=st.integers(0, 99), kill=st.none() | st.integers(0, 12))
    def mirror(self, choice, kill):
        self.send(self.sent[choice % len(self.sent)], kill)

    @rule(store=st.sampled_from(STORES), date=st.sampled_from(DATES))
    def correct_in_lower_case(self, store, date):
        if (store, date) in self.current:
            self.versions[store, date].append(number := next(self.counter))
            self.send((f"{store.lower()}_{date}.CSV", number, None), None)

    @precondition(lambda self: self.sent)
    @rule(how=st.sampled_from(["lose", "back up", "restore"]), run=st.booleans())
    def ledger(self, how, run):
        if self.has_repairs and how != "back up":  # Only the ledger knows what was taken back.
            return
        site, backup = self.shop.site, self.shop.home / "backup"
        if how == "back up":
            shutil.rmtree(backup, ignore_errors=True)
            site.copy_ledger(site.ledger, backup)
        else:
            site.lose_ledger()
            if how == "restore" and backup.exists():
                site.copy_ledger(backup, site.ledger)
        if run:
            self.run_and_compare()

    @rule(what=st.sampled_from(["name", "source", "destination"]))
    def change(self, what):
        old, new = self.shop.settings[what], f"{what}{next(self.counter)}"
        if what != "name" and (self.shop.home / old).exists():
            (self.shop.home / old).rename(self.shop.home / new)
        if what == "name":  # With an older ledger, only this can tie the name to its history.
            self.shop.more = f"{SETTINGS}\nformerly = {['sales', *(f'name{n}' for n in range(int(new[4:])))]}"
        self.shop.change(**{what: new})
        self.run_and_compare()

    def send(self, file, kill):
        self.shop.land(*file)
        if kill is not None:
            self.shop.killed_at(kill, self.shop.run)
        self.run_and_compare()

    def run_and_compare(self):
        shop = self.shop
        for date in DATES:
            events = shop.run(date, strict=True)
            assert [event for event in events if event.event in ("failed", "parked", "waiting")] == []
            missing = {
                event.fields["store"] for event in events if event.event == "missing" and str(event.date) == date
            }
            assert missing == {store for store in STORES if (store, date) not in self.current}
        for date in DATES:
            assert shop.merged(date) == sorted(number for (_, day), number in self.current.items() if day == date)
        archive = [int(data.split()[1]) for data in shop.site.files(shop.settings["destination"]).values()]
        assert len(archive) == len(set(archive))
        assert {number for numbers in self.versions.values() for number in numbers} == set(archive)
        assert not shop.site.files(shop.settings["source"])
        with Query(Choice(config=shop.home / "stampsync.toml")) as query:
            rows = list(LogSearch(query, None, None, None).latest(with_checksums=False))
            paths = [Path(query.all_routes[row.route].destination, row.path) for row in rows]
        assert sorted(int(path.read_text().split()[1]) for path in paths) == sorted(self.current.values())
        assert not self.current or shop.table() == sorted(self.current.values())


def test_the_archive_the_roster_the_log_the_merge_and_the_table_agree_with_the_model(shop):
    def model():
        shop.lose_ledger()
        return Model(type(shop)(type(shop.site)(Path(tempfile.mkdtemp(dir=shop.home)), shop.site.server)))

    run_state_machine_as_test(model, settings=settings(max_examples=25, stateful_step_count=14))
