import datetime as dt
import itertools

import pytest

from stampsync.rules.near_miss import near_misses
from stampsync.rules.patterns import Pattern
from stampsync.rules.roster import Roster

DATE, TODAY = dt.date(2024, 1, 15), dt.date(2024, 2, 1)
STORES = Roster({"store": ["ST001", "ST002", "York", "New York", "15"]})
SALES = "sales_{store}_{date:%Y%m%d}.csv"


def meant(path, pattern=SALES, roster=STORES):
    return list(near_misses([path], [Pattern(pattern)], roster, TODAY))


@pytest.mark.parametrize(
    ("path", "store"),
    [
        ("sale_ST001_20240115.csv", "ST001"),
        ("sales-st001-2024-01-15.csv", "ST001"),
        ("sales_ST002_20240115.txt", "ST002"),
        ("sales_ST002_20240115 (1).csv", "ST002"),
        ("sales_ST002_20240115.csv.gz", "ST002"),
        ("in/sales_ST001_20240115.csv.part", "ST001"),
        ("sales_ST001_20240115.tmp", "ST001"),
        ("~$sales_ST001_20240115.csv", "ST001"),
        ("sale_New York_20240115.csv", "New York"),
        ("sale_15_20240115.csv", "15"),
    ],
)
def test_a_near_miss_is_for_its_own_store_and_date(path, store):
    assert meant(path) == [(DATE, (store,))]


@pytest.mark.parametrize(
    "path",
    [
        "sales_ST001_20240115.csv",
        "sales_ST003_20240115.csv.part",
        "sale_ST003_20240115.csv",
        "sale_ST0011_20240115.csv",
        "sale_ST001B_20240115.csv",
        "sales_Old York_20240115.txt",
        "sale_Old York_20240115.csv",
        "sale_ST001_ST002_20240115.csv",
        "sale_ST001_20240115_20240116.csv",
        "sales_ST001.csv",
        "returns_ST001_20240115.csv",
        "caf\udce9\n.csv",
        "",
    ],
)
def test_in_doubt_no_file_is_accused(path):
    assert meant(path) == []


def test_dates_are_read_as_the_pattern_spells_them():
    assert meant("sale_ST001_15012024.csv", "sales_{store}_{date:%d%m%Y}.csv") == [(DATE, ("ST001",))]
    assert meant("sales_ST001_20240115.csv", "date={date}/sales_{store}.csv") == [(DATE, ("ST001",))]
    assert meant("sale_ST001.csv", "sales_{store}.csv") == [(TODAY, ("ST001",))]


def test_with_no_fields_the_name_alone_must_be_alike():
    pattern, one_file = "branch_7_{date}.csv", Roster({})
    assert meant("brnch_7_20240115.csv", pattern, one_file) == [(DATE, ())]
    assert meant("branch_8_20240115.csv", pattern, one_file) == []
    assert meant("daily_report_south_20240115.csv", "daily_report_north_{date}.csv", one_file) == []
    assert meant("orders_7_20240115.csv", pattern, one_file) == []


def test_the_work_is_bounded():
    endless = itertools.chain(["sale_ST001_20240115.csv"], itertools.repeat("x" * 4000))
    assert near_misses(endless, [Pattern(SALES)], STORES, TODAY) == {
        (DATE, ("ST001",)): "sale_ST001_20240115.csv is in the source, and may be misnamed"
    }
