"""Typed columns, and the settings of both steps."""

import pytest

from stampsync.plugin import ConfigError, Settings
from stampsync_tables import Load, Merge


def column(values, delimiter=";"):
    return f"n{delimiter}v\n" + "".join(f'1{delimiter}"{value}"\n' for value in values)


@pytest.mark.parametrize(
    ("kind", "spellings", "expected"),
    [
        ("integer", ["1234", " +1234 ", "1 234", "1'234", "1234.0", "1.234e3", "01234", "\uff11234"], "1234"),
        ("integer", ["-5", "\u22125", "(5)", "5-"], "-5"),
        ("decimal", ["1234.50", "1,234.50", "1234,50", "1.234,50", "1\u00a0234,50"], "1234.50"),
        ("decimal", ["1,234,567", "1.234.567", "12,34,567"], "1234567"),
        ("float", ["0,125", ".125", "1.25e-1"], "0.125"),
        ("boolean", ["TRUE", "yes", "1"], "1"),
        ("date", ["2024-01-15", "2024/1/15", "20240115", "15.01.2024", "1/15/2024", "15-Jan-2024"], "2024-01-15"),
        ("date", ["March 2nd, 2024", "2 mar 2024", "2024-03-02 00:00:00"], "2024-03-02"),
        ("timestamp", ["2024-01-15T18:30", "1/15/2024 6:30 PM", "2024-01-16T00:30:00Z"], "2024-01-15 18:30:00"),
        ("timestamptz", ["2024-01-15 12:00 AM", "2024-01-15T11:30:00+0530"], "2024-01-15 06:00:00+00:00"),
        ("date", ["", " "], ""),
    ],
)
def test_usual_spellings(archive, kind, spellings, expected):
    for spelling in spellings:
        assert archive.merged(column([spelling]), types={"V": kind}) == f"n,v\n1,{expected}\n", spelling


@pytest.mark.parametrize(
    ("kind", "value", "reason"),
    [
        ("date", "01/02/2024", "could be day or month first"),
        ("date", "15/01/24", "is not a date with a four-digit year"),
        ("date", "45306", "is not a date"),
        ("timestamp", "2024-02-30 00:00:00", "is not a date and time that exists"),
        ("decimal", "1,234", "could be 1234 or 1.234"),
        ("decimal", "1.234", "could be 1.234 or 1234"),
        ("decimal", "0.12345678901", "has over 28 digits or 10 decimals"),
        ("decimal", "1,2,3", "is not a number"),
        ("float", "NA", "is not a number"),
        ("float", "1e999", "is too large"),
        ("integer", "1.5", "is not a whole number"),
        ("integer", "9223372036854775808", "is not a whole number"),
        ("boolean", "maybe", "is not true or false"),
    ],
)
def test_a_doubtful_value_names_its_line_and_column(archive, kind, value, reason):
    assert f"line 3: column 'v': '{value}' {reason}" in archive.refusal(column(["", value]), types={"v": kind})


def test_what_settles_an_ambiguity(archive):
    decimal, date = {"types": {"v": "decimal"}}, {"types": {"v": "date"}}
    assert archive.merged(column(["1.234"], ","), **decimal) == "n,v\n1,1.234\n"
    assert archive.merged(column(["1.234", "2,5"]), **decimal) == "n,v\n1,1234\n1,2.5\n"
    assert archive.merged(column(["1.234"]), decimal_mark=",", **decimal) == "n,v\n1,1234\n"
    assert archive.merged(column(["01/02/2024"]), formats={"v": "%d/%m/%Y"}, **date) == "n,v\n1,2024-02-01\n"
    assert archive.merged(column(["n/a", "2"]), nulls=["n/a", "1"], **decimal) == "n,v\n1,\n1,2\n"
    assert "does not fit" in archive.refusal(column(["01/15/2024"]), formats={"v": "%d/%m/%Y"}, **date)
    assert "as its decimal mark" in archive.refusal(column(["1.5"]), decimal_mark=",", **decimal)


def test_a_misspelt_column_is_not_left_as_text(archive):
    assert "did you mean 'amount'?" in archive.refusal("id,amount\n1,2\n", types={"amont": "integer"})


@pytest.mark.parametrize(
    ("step", "settings", "complaint"),
    [
        (Merge, {}, "missing setting 'to'"),
        (Merge, {"to": "{name}.csv"}, "no field {name}"),
        (Merge, {"to": "s3://bucket/"}, "URL of a file"),
        (Merge, {"to": "a.csv.gz"}, "plain CSV or Parquet"),
        (Merge, {"to": "a.csv", "add": {"a": "{stor}"}}, "did you mean 'store'"),
        (Merge, {"to": "a.csv", "add": {"a b": "1", "A_B": "2"}}, "twice"),
        (Merge, {"to": "a.csv", "types": {"a": "int"}}, "did you mean 'integer'"),
        (Merge, {"to": "a.csv", "formats": {"a": "%d/%m/%Y"}}, "needs one of these"),
        (Merge, {"to": "a.csv", "delimiter": "tab"}, "for a tab"),
        (Merge, {"to": "a.csv", "encoding": "zip"}, "encoding"),
        (Load, {"table": "t", "formats": {"a": "DD/MM/YYYY"}}, "whole date"),
        (Load, {"table": "t", "url": "warehouse.db"}, "give a URL"),
        (Load, {"table": "t", "url": "sqlite://"}, "name a file"),
        (Load, {"table": "t", "replace": "tabel"}, "did you mean 'table'"),
        (Load, {"table": "t", "snapshot": "file"}, "only applies"),
        (Load, {"table": "{stor}"}, "did you mean 'store'"),
        (Load, {"table": "{now}"}, "no field {now}"),
        (Load, {"table": "t", "quote": "none"}, "give one mark"),
        (Load, {"table": "t", "escape": '"'}, "doubled quote"),
        (Load, {"table": "t", "columns": ["a", "A"]}, "twice"),
        (Load, {"table": "t", "footer": "*"}, "give a line"),
        (Load, {"table": "t", "footer": "TRL,{count}"}, "did you mean {rows}"),
        (Load, {"table": ""}, "not a name"),
    ],
)
def test_wrong_settings(step, settings, complaint):
    with pytest.raises(ConfigError, match=complaint):
        step(Settings(settings, fields=["store"]))


def test_a_currency_sign_is_no_part_of_a_number(archive):
    decimal = {"types": {"v": "decimal"}}
    assert (
        archive.merged(column(["$5.00", "-$1,234.50", "($2)", "7"]), **decimal)
        == "n,v\n1,5.00\n1,-1234.50\n1,-2\n1,7\n"
    )
    assert archive.merged(column(["5,50 €"]), **decimal) == "n,v\n1,5.50\n"
    assert "line 3: column 'v': '€5' is not in $" in archive.refusal(column(["$5", "€5"]), **decimal)


@pytest.mark.parametrize("between", [0, 100_000])
def test_other_dates_in_the_column_settle_day_and_month(archive, between):
    date, values = {"types": {"v": "date"}}, ["03/02/2024", *["2024-01-01"] * between]
    assert archive.merged(column([*values, "25/01/2024"]), **date).startswith("n,v\n1,2024-02-03\n")
    assert archive.merged(column([*values, "01/25/2024"]), **date).startswith("n,v\n1,2024-03-02\n")
    assert "day or month first" in archive.refusal(column(["25/01/2024", *values, "01/25/2024"]), **date)
