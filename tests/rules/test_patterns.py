import datetime as dt
import fnmatch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stampsync.plugin import ConfigError
from stampsync.rules.names import Layout
from stampsync.rules.patterns import Pattern
from stampsync.rules.selection import Selection
from stampsync.rules.tracing import Tracer

DAY = dt.date(2024, 1, 15)


@pytest.mark.parametrize(
    ("pattern", "path", "matches"),
    [
        ("*.csv", "deep/down/A.CSV", True),
        ("in/*.csv", "in/sub/a.csv", False),
        ("in/**/*.csv", "in/a.csv", True),
        ("in/**", "in/sub/a\nb", True),
        ("/a.csv", "sub/a.csv", False),
        ("{a}_{b}_{c}_{d}_{e}_{f}_{date}_*.csv", "_" * 250 + ".csv", False),
        ("**/{a}_{b}_{c}_{date:%d%b%Y}*.csv", "1_2_3_15JAN2024.csv", True),
        ("{a}_{b}_{c}_{d}_{date}.csv", "1_2_3_4_2024-01-15.csv", True),
        ("a[1].csv", "a[1].csv", True),
        ("a{{x}}?.csv", "a{x}1.csv", True),
        ("{s}/{s}.csv", "one/two.csv", False),
        ("{date}/a_{date:%Y%m%d}.csv", "2024-01-15/a_20240116.csv", False),
        ("a_{date}.csv", "a_2024-02-30.csv", False),
    ],
)
def test_matching(pattern, path, matches):
    assert (Pattern(pattern).match(path) is not None) == matches


@pytest.mark.parametrize("form", ["%Y%m%d", "%d.%m.%Y", "%m%d%y", "%d%b%Y", "%B %d %Y", "%Y%j", "%Y/%m/%d"])
@given(date=st.dates(dt.date(2000, 1, 1), dt.date(2099, 12, 31)))
def test_a_date_field_reads_what_its_format_writes(form, date):
    assert Pattern(f"x_{{date:{form}}}.csv").match(f"x_{date:{form}}.csv".upper()).date == date


@given(st.text("ab.*?", min_size=1, max_size=12), st.text("abAB.", min_size=1, max_size=8))
def test_globs_agree_with_the_standard_library(glob, name):
    assert (Pattern(glob).match(name) is not None) == fnmatch.fnmatchcase(name.lower(), glob)


def test_expected_values_settle_where_fields_split():
    pattern = Pattern("{region}_{store}.csv", {"region": ["north_east"]})
    assert pattern.match("north_east_7.csv").fields == {"region": "north_east", "store": "7"}


@pytest.mark.parametrize("text", ["{", "{a.b}", "{name}.csv", "{date:%Q}", "{date:%d}", "{x:5}", "in/", "*a" * 9])
def test_bad_patterns(text):
    with pytest.raises(ConfigError):
        Pattern(text)


@pytest.mark.parametrize("layout", [Layout(), Layout("{date:%Y/%m/%d}/{store}/{name}", ["store"]), Layout("{stamped}")])
@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("date={date}/store_{store}_{date:%Y%m%d}.csv", "date=2024-01-15/store_S_1_20240115.csv"),
        ("{store}.csv", "deep/S_1.csv"),
        ("{store}-*.csv", "S_1-morning.csv"),
        ("{store}-*", "S_1-20240115.csv.gz"),
        ("{store}-*", "S_1-x.csv"),
        ("{store} {date}.csv", "S_1 20240115.csv"),
        ("in/**/{store} {date:%d.%m.%Y}.csv", "in/S_1 15.01.2024.csv"),
    ],
)
def test_an_expected_file_is_recognised_in_the_archive(pattern, path, layout):
    pattern = Pattern(pattern)
    name = layout.name(path, DAY, pattern.match(path))
    tracer = Tracer(Selection([pattern]), layout, None, 2030, dt.timedelta())
    (origin,) = [found] if (found := tracer.origin(name)) else tracer.origins_near(name, DAY)
    assert (origin.date, origin.fields) == (DAY, {"store": "S_1"})
