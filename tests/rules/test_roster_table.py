import datetime as dt

import pytest

from stampsync.plugin import ConfigError
from stampsync.rules.roster_table import read_rows

DATE = dt.date(2024, 1, 15)


@pytest.mark.parametrize("mark", ",;\t|")
def test_it_reads_what_a_spreadsheet_saves(mark):
    text = 'Our stores,,\r\n\r\nName, STORE ,From\r\n"Z\ufffdrich, main",007,2024-01-15\r\n,,\r\nx, B \r\n'
    assert read_rows(text.replace(",", mark), ["store", "kind"]) == (
        ["store"],
        [(("007",), (DATE, None)), (("B",), (None, None))],
    )


@pytest.mark.parametrize(
    "text",
    ["20240115", "2024/1/15 0:00", "15.01.2024", "1/15/24", "15-Jan-24", "Monday, January 15th, 2024", "15 jan 2024"],
)
def test_a_date_may_be_spelt_in_any_way_that_is_not_ambiguous(text):
    assert read_rows(f'store,until\nA,"{text}"', ["store"])[1] == [(("A",), (None, DATE))]


def test_one_date_tells_the_order_of_the_others():
    _, [(_, span)] = read_rows("store,from,until\nA,01/02/2024,13/02/2024", ["store"])
    assert span == (dt.date(2024, 2, 1), dt.date(2024, 2, 13))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("store,from\nA,01/02/2024", "line 2: '01/02/2024' is ambiguous"),
        ("store,from\nA,13/02/2024\nB,02/13/2024\nC,01/02/2024", "line 4: '01/02/2024' is ambiguous"),
        ("store,from\nA,soon", "not a date"),
        ("store,from,until\nA,2024-02-01,2024-01-01", "is before"),
        ("shop\nA", "no column is headed 'store'"),
        ("store\n", "no rows"),
        ('store,name\nA,"open\nB,x', "quote"),
        ("store,name\n,x", "line 2 has no store"),
        ("store\nZ\ufffdrich", "UTF-8"),
    ],
)
def test_doubt_is_an_error_that_says_where(text, message):
    with pytest.raises(ConfigError, match=message):
        read_rows(text, ["store"])
