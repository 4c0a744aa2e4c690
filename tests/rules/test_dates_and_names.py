import datetime as dt

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stampsync.plugin import ConfigError, StampsyncError
from stampsync.rules.dates import parse_date, path_date
from stampsync.rules.names import Layout, split_name, unversioned, versioned
from stampsync.rules.patterns import Match, Pattern

DAY = dt.date(2024, 1, 15)
names = st.text(st.characters(exclude_characters="/\0"), min_size=1, max_size=30).filter(lambda name: name[0] != ".")
dates = st.dates(dt.date(2000, 1, 1), dt.date(2030, 12, 31))


@pytest.mark.parametrize("text", ["2024-01-15", "20240115", "2024/01/15", "2024-1-15", " Yesterday "])
def test_date_arguments(text):
    assert parse_date(text, dt.date(2024, 1, 16)) == DAY


@pytest.mark.parametrize(
    ("text", "complaint"), [("01/02/2024", "ambiguous"), ("2024-02-30", "not a date"), ("", "not a date")]
)
def test_bad_date_arguments(text, complaint):
    with pytest.raises(ConfigError, match=complaint):
        parse_date(text, DAY)


@pytest.mark.parametrize(
    ("path", "date"),
    [
        ("sales_20240301_0930.csv", "2024-03-01"),
        ("sales_20240301093000.csv", "2024-03-01"),
        ("2024-03-01 sales.csv", "2024-03-01"),
        ("2024/03/01/sales.csv", "2024-03-01"),
        ("year=2024/month=3/day=1/sales.csv", "2024-03-01"),
        ("2024-03-01/sales_20240301.csv", "2024-03-01"),
        ("date=2024-01-15/sales_20240301.csv", "2024-01-15"),
        ("sales_20240101_20240131.csv", None),
        ("date=9999-12-31/a.csv", None),
        ("order_120240301.csv", None),
        ("order_20991231.csv", None),
        ("sales_19991231.csv", None),
        ("sales_20241301.csv", None),
        ("01-02-2024.csv", None),
    ],
)
def test_the_date_that_a_path_tells(path, date):
    assert path_date(path, 2025) == (date and dt.date.fromisoformat(date))


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("acme/cities.csv", "acme/date=2024-01-15/cities_20240115.csv"),
        ("a.csv.gz", "date=2024-01-15/a_20240115.csv.gz"),
        ("a.b.csv", "date=2024-01-15/a.b_20240115.csv"),
        ("a.tar.gz.gpg", "date=2024-01-15/a_20240115.tar.gz.gpg"),
        ("part-0.snappy.parquet", "date=2024-01-15/part-0_20240115.snappy.parquet"),
        ("README", "date=2024-01-15/README_20240115"),
        ("a 2024-01-15.csv", "date=2024-01-15/a 2024-01-15.csv"),
        ("2024/01/15/a.csv", "2024/01/15/a_20240115.csv"),
        ("date=2024-01-15/acme/a.csv", "date=2024-01-15/acme/a_20240115.csv"),
        ("date=2024-01-14/acme/a.csv", "acme/date=2024-01-15/a_20240115.csv"),
    ],
)
def test_default_names(path, name):
    assert Layout().name(path, DAY, Match({})) == name


@pytest.mark.parametrize("ending", ["{stem}{ext}", "{stem}.{ext}", "{name}"])
def test_a_layout_of_ones_own(ending):
    layout = Layout("{store}/{date:%Y/%m}/{folder}/" + ending, ["store"])
    assert layout.name("date=2024-01-15/a.csv", DAY, Match({"store": "S1"})) == "S1/2024/01/a.csv"


@given(st.lists(names, min_size=1, max_size=3), dates)
def test_a_name_tells_its_date_and_keeps_its_extension(parts, date):
    name = Layout().name("/".join(parts), date, Match({}))
    assert path_date(name, 2031) == date
    assert name.endswith(split_name(parts[-1])[1])
    assert Layout().name(name, date, Match({})) == name
    assert len({versioned(name, version) for version in range(1, 12)}) == 11


@given(st.lists(st.sampled_from(["a", "_v2", "_v", ".", ".csv", ".gz", "/a"])), st.integers(1, 12))
def test_a_version_leads_back_to_its_name(pieces, version):
    name = "a" + "".join(pieces)
    assert name in unversioned(versioned(name, version))


@pytest.mark.parametrize("path", ["a_v2/b.csv", "a_v2_final.csv", "a_v1.csv", "a_v02.csv", "a_v2.b.csv"])
def test_a_name_that_only_looks_like_a_version_leads_nowhere(path):
    assert unversioned(path) == [path]


@given(st.text("./a", min_size=1, max_size=5).filter(lambda value: "/" not in value))
def test_no_captured_value_leads_outside_or_hides_a_file(value):
    layout, match = Layout("{who}/{name}", ["who"]), Match({"who": value})
    if value.startswith("."):
        with pytest.raises(StampsyncError, match="hidden or outside"):
            layout.name("a.csv", DAY, match)
    else:
        assert layout.name("a.csv", DAY, match) == f"{value}/a.csv"


YEAR_FIRST = ["%Y%m%d", "%Y-%m-%d", "%Y_%m_%d", "%Y.%m.%d"]
YEAR_LAST = ["%m_%d_%Y", "%d_%m_%Y", "%d.%m.%Y", "%m-%d-%Y", "%d%m%Y", "%d%b%Y", "%d-%b-%Y", "%b_%d_%Y", "%B %d, %Y"]
TIMES = ["", "%H", "%H%M", "%H%M%S", "%H_%M", "%H_%M_%S", "%H-%M-%S", "%H.%M.%S"]


@settings(max_examples=1500)
@given(
    moment=st.datetimes(dt.datetime(2001, 1, 1), dt.datetime(2029, 12, 31)),  # noqa: DTZ001
    date=st.sampled_from(YEAR_FIRST + YEAR_LAST),
    joint=st.sampled_from("_-. T"),
    time=st.sampled_from(TIMES),
)
def test_a_time_of_day_is_never_read_as_a_date(moment, date, joint, time):
    name = f"sales_{moment:{date}{joint * bool(time)}{time}}.csv"
    assert path_date(name, 2030) == (moment.date() if date in YEAR_FIRST else None), name


def test_an_hour_may_be_joined_on_and_a_number_may_have_one_digit():
    assert path_date("a_2024011507.csv", 2030) == dt.date(2024, 1, 15)
    pattern = Pattern("*{date:%m-%d-%Y}.csv")
    assert [str(pattern.match(f"a{text}-2024.csv").date) for text in ("1-5", "11-5")] == ["2024-01-05", "2024-11-05"]
