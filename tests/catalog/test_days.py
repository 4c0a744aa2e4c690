"""Comparing many dates with the archive."""

import datetime as dt

import pytest

from stampsync.catalog import feed
from stampsync.config import Choice
from stampsync.query.context import Query
from tests.shop import Shop

DATES = [dt.date(2024, 1, day) for day in range(1, 6)]


@pytest.mark.parametrize(("layout", "listed"), [("{date}/{name}", [4, 4, 4, 4, 2]), ("{name}", [10] * 5)])
def test_memory_holds_a_bounded_number_of_files_where_dates_have_folders(site, monkeypatch, layout, listed):
    monkeypatch.setattr(feed, "_ROWS_AT_ONCE", 3)
    (shop := Shop(site)).configure(steps="", layout=layout)
    for date in DATES:
        for store in "ab":
            shop.land(f"{store}_{date}.csv", 1)
    shop.run()
    with Query(Choice(config=site.home / "stampsync.toml")) as query:
        days = list(query.catalogs()[0].days(DATES))
    assert [(day.date, len(day.held)) for day in days] == [(date, 2) for date in DATES]
    assert [len(day.listed) for day in days] == listed
