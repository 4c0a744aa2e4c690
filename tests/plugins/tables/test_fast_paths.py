"""Each quick way to read a block gives what the strict reader gives, or leaves the block to it."""

import io
import random
import re
from collections import Counter
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from stampsync.plugin import Member
from stampsync_tables import bulk, places, reader, values
from stampsync_tables.options import Options, fold
from stampsync_tables.sheets import Sheet, declared
from stampsync_tables.text import Malformed, TextFile

USUAL = ["", "x", "12", "é", "a b", "x" * 70, "y" * 200]
SPECIAL = [",", ";", "\t", '"', '""', "\n", "\r\n", "\r", " ", "\u3000", "\x1f", "\\", "\0", "# ", "a", "\n\n"]


def random_table(pick):
    """Mostly well formed, as one fault sends a whole block to the strict reader."""
    delimiter, names = pick.choice(",,;\t"), ["a", "b", "c", "d"][: pick.randint(1, 4)]
    ends, quoting = pick.choice([["\n"], ["\r\n"], ["\n", "\r\n", "\r", "\n\n"]]), pick.choice([0, 0, 0.5, 1])
    usual = pick.choice([0.7, 0.97])

    def field():
        value = "".join(pick.choice(USUAL if pick.random() < usual else SPECIAL) for _ in range(pick.randint(1, 3)))
        needs_quotes = any(mark in value for mark in f'{delimiter}"\r\n') and pick.random() < 0.98
        return '"' + value.replace('"', '""') + '"' if needs_quotes or pick.random() < quoting else value

    def row():
        line = delimiter.join(field() for _ in names)
        odd = [names, names[::-1], [" "] * len(names), ['"\n"'] * len(names), [line, "x"], ['"x', *names[1:]]]
        odd += [[f'"{delimiter.join(names)}\nx"', *names[1:]]]  # two rows, if the quotes are stray ones
        return delimiter.join(pick.choice(odd)) if pick.random() < 0.1 else line

    lines = [delimiter.join(names), delimiter.join("1" * len(names)), *(row() for _ in range(pick.randint(0, 8)))]
    text = "".join(line + pick.choice(ends) for line in lines)
    quote, add = pick.choice([None, None, '"', ""]), pick.choice([{}, {"more": 'x,"\n'}])
    options = Options(delimiter=delimiter, quote=quote, header_line=1, total_row="keep", add=add, encoding="utf-8")
    return text[: pick.choice([None, None, -1])].encode(), options


def count_successes(monkeypatch, owner, names):
    taken = Counter()

    def counting(name, way):
        return lambda *given: (found := way(*given), taken.update([name] * (found is not None)))[0]

    for name in names:
        monkeypatch.setattr(owner, name, counting(name, getattr(owner, name)))
    return taken


def outcome(data, options):
    sheet = Sheet(Member("a.csv", False, lambda: io.BufferedReader(io.BytesIO(data))), options, {})
    sheet.lay_out({fold(name): declared(name, options) for name in (*sheet.names.values(), *options.add)})
    results = []
    for way in (sheet.csv, sheet.joined, sheet.checked, sheet.columns):
        try:
            results.append([way(block) for block in sheet.blocks()])
        except Malformed as error:
            results.append(sheet.explain(error))
    return results


@pytest.mark.parametrize(("small", "ways"), [(0, ["marks", "_parse"]), (1 << 20, ["tidy"])])
def test_the_quick_ways_agree_with_the_strict_reader(monkeypatch, small, ways):
    monkeypatch.setattr(reader, "SMALL_BLOCK", small)
    monkeypatch.setattr(reader, "SMALL_SEARCH", small)
    pick, taken = random.Random(1), count_successes(monkeypatch, reader.Reader, ways)
    for _ in range(1200):
        data, options = random_table(pick)
        with monkeypatch.context() as patch:
            patch.setattr(reader.Reader, "_is_ordinary", lambda *_: False)
            expected = outcome(data, options)
        assert outcome(data, options) == expected, (data, options)
    assert min(taken[name] for name in ways) > 30


def random_numbers(pick):
    mark, wholes = pick.choice(".,"), ["0", "7", "12", "999", "1234", "123456789", "1" * 18, "1" * 19, "01", ""]
    fractions = ["5", "50", "000", "123", "000000", "000001", "0000001", "0000000", "0000012", "1" * 11, ""]
    return values.Column("a", pick.choice(["integer", "decimal", "float"]), significant=pick.choice([None, 15])), [
        pick.choice(["", "", "-"]) + pick.choice(wholes) + pick.choice(["", mark + pick.choice(fractions)])
        for _ in range(pick.randint(1, 3))
    ]


def random_times(pick):
    day = pick.choice(["%Y-%m-%d", "%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y", "%Y-%d-%m", "%Y%m%d", "%d%m%Y"])
    form = day + pick.choice(["", " %H:%M", " %H:%M:%S", "T%H:%M:%S"])
    tails = pick.choice(
        [[""], [""], ["", ".5", ".000000", ".1234567"], ["Z", "+05:30", "-0800", "+01", "+24:00"], ["", "Z"]]
    )
    parts = {"%Y": "2024 2024 1883 2999 0024", "%m": "03 03 11 02 3 13", "%d": "10 10 03 25 30 3 00"}
    parts |= {"%H": "00 01 02 23 23 24 1", "%M": "00 30 59 59 60", "%S": "00 01 59 59 60"}
    texts = [
        re.sub("%.", lambda part: pick.choice(parts[part[0]].split()), form) + pick.choice(tails) for _ in range(2)
    ]
    column = values.Column("a", pick.choice(["date", "timestamp", "timestamptz"]), pick.choice([None, form]))
    return column, pick.choices([*texts, ""], k=pick.randint(1, 3))


def standardized(texts, column, habits):
    try:
        return values.standardize(texts, column, habits).to_pylist()
    except values.BadValue as error:
        return error.row, str(error)


@pytest.mark.parametrize(
    ("make", "ways"), [(random_numbers, ["integers", "numbers"]), (random_times, ["iso_times", "times"])]
)
def test_a_column_read_in_bulk_is_the_same_as_value_by_value(monkeypatch, make, ways):
    monkeypatch.setattr(values, "MANY_TIMES", 1)
    pick, taken = random.Random(1), count_successes(monkeypatch, bulk, ways)
    for _ in range(5000):
        column, texts = make(pick)
        texts, zone = pa.array(texts), pick.choice([None, ZoneInfo("America/Chicago")])
        orders = values.day_orders(texts) | pick.choice([set(), {"day"}, {"month"}])
        mark, delimiter = pick.choice([None, None, ".", ","]), pick.choice(",;")
        habits = values.Habits(zone, mark, delimiter, (), lambda _, orders=orders: orders, {})
        with monkeypatch.context() as patch:
            for name in ways:
                patch.setattr(bulk, name, lambda *_: None)
            expected = standardized(texts, column, habits)
        assert standardized(texts, column, habits) == expected, (texts, column, habits)
    assert min(taken[name] for name in ways) > 30


def test_sets_of_places_agree_with_plain_loops():
    pick = random.Random(1)
    for _ in range(300):
        size = pick.choice([63, 64, 65, 500])
        stops, some = (sorted(pick.sample(range(size), pick.choice([0, 1, 4, 40]))) for _ in range(2))
        a, b = (places.where(np.isin(np.arange(size), chosen)) for chosen in (stops, some))
        for found, expected in [
            (places.after(b), {at + 1 for at in some}),
            (places.before(b), {at - 1 for at in some if at}),
            (places.between_pairs(b), {at for at in range(64 * len(b)) if sum(one <= at for one in some) % 2}),
            (places.next_of(a, b), {min((one for one in stops if one >= at), default=None) for at in some}),
            (places.previous_of(a, b), {max((one for one in stops if one <= at), default=None) for at in some}),
        ]:
            assert set(places.offsets(found).tolist()) == expected - {None}


@pytest.mark.parametrize("size", [10, 1 << 17])
@pytest.mark.parametrize("bad", [b"\xff", b"\xfe", b"\xfd", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xc3"])
def test_utf8_that_is_passed_on_undecoded_is_still_checked(size, bad):
    good = "é\n".encode() * size
    assert b"".join(TextFile(lambda: io.BytesIO(good), "utf-8").chunks(1 << 20)) == good
    with pytest.raises(Malformed, match="this is not utf-8"):
        list(TextFile(lambda: io.BytesIO(good + bad), "utf-8").chunks(1 << 20))


def test_half_a_character_is_not_forgotten_when_the_next_chunk_is_valid():
    with pytest.raises(Malformed, match="this is not utf-8"):
        list(TextFile(lambda: io.BytesIO(b"abc\xc3de\n"), "utf-8").chunks(2))


@pytest.mark.parametrize("small", [0, 1 << 20])
@pytest.mark.parametrize("types", [{}, {"b": "integer"}])
def test_every_character_and_row_reaches_the_database(archive, database, monkeypatch, small, types):
    monkeypatch.setattr(reader, "SMALL_BLOCK", small)
    texts = ["", "\\", "\\N", "\\.", "a\tb", "a\nb", "\r\n", '"', "\\\n", "é,"] * 123
    rows = [(f"{number}", text, "7" * (number % 2)) for number, text in enumerate(texts)]
    data = "id,a,b\r\n" + "".join(
        ",".join('"' + cell.replace('"', '""') + '"' for cell in row) + "\r\n" for row in rows
    )
    add = {"c": "\\N\t\n", "d": ""}
    assert not archive.load(database, {"1.csv": data}, add=add, types=types | {"d": "date"}).parked
    expected = [(key, a, (int(b) if b else None) if types else b, add["c"], None) for key, a, b in rows]
    assert database.rows("id, a, b, c, d") == sorted(expected, key=repr)
