import datetime as dt
import io
import threading

import pytest
import xlsxwriter

from stampsync.plugin import Settings, open_contents
from stampsync_tables.counting import count_rows
from stampsync_tables.options import Options, read_options
from stampsync_tables.pipeline import WORTH_A_THREAD, convert_all
from stampsync_tables.sheets import Sheet, declared
from stampsync_tables.text import Malformed

ONE, TWO = "a,b\n1,2\n", "a,b\n3,4\n"


def workbook(corner=(0, 0), **sheets):
    with xlsxwriter.Workbook(data := io.BytesIO(), {"default_date_format": "dd/mm/yy hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in rows.items() if isinstance(rows, dict) else enumerate(rows):
                sheet.write_row(corner[0] + number, corner[1], row)
    return data.getvalue()


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (7.0, "7"),
        (1234567890123456, "1234567890123456"),
        (1.5, "1.5"),
        (1.1 + 2.2000000000000006, "3.3"),
        (1e-7, "0.0000001"),
        ("00601", "00601"),
        (" 1.50 ", " 1.50 "),
        ('é, "x"\ny', '"é, ""x""\ny"'),
        (True, "TRUE"),
        (None, ""),
        (dt.date(2024, 2, 3), "2024-02-03"),
        (dt.datetime.fromisoformat("2024-02-03 18:30:05"), "2024-02-03 18:30:05"),
    ],
)
def test_cells_read_as_typed(archive, cell, text):
    assert archive.merged(workbook(Data=[["id", "v"], [1, cell]])) == f"id,v\n1,{text}\n"


def test_a_long_sheet_keeps_its_lines_and_its_mixed_columns(archive):
    rows = {0: ["id", "v"]} | {2 * number + 3: [number, [1.5, "a,\nb", "c"][number % 3]] for number in range(300)}
    lines = [f"{number}," + ["1,5", '"a,\nb"', "c"][number % 3].replace("1,5", '"1,5"') for number in range(300)]
    assert archive.merged(workbook(Data=rows), decimal_mark=",") == "\n".join(["id,v", *lines, ""])
    assert "line 701: the last row looks like a total" in archive.refusal(workbook(Data=rows | {700: ["Total"]}))


def test_a_number_is_not_misread_by_the_feeds_decimal_mark(archive):
    data = workbook(Data=[["id", "v"], [1, 1.234]])
    assert archive.merged(data, types={"v": "decimal"}, decimal_mark=",", delimiter=";") == "id,v\n1,1.234\n"


def test_a_sheet_follows_the_rules_for_headers_and_totals(archive):
    data = workbook(
        (2, 1), Data=[["Daily\nsales"], [], ["item", 2024], ["pen", 5], ["ink", 6], ["Total", 11]], Empty=[]
    )
    assert "line 8: the last row looks like a total" in archive.refusal(data)
    assert archive.merged(data, footer="Total,*") == "item,2024\npen,5\nink,6\n"
    assert "`header = false`" in archive.refusal(workbook(Data=[[1, 2.5], [2, 3.5]]))


def test_several_sheets_need_a_choice(archive):
    data = workbook(Notes=[["Read me"]], Data=[["a", "b"], [1, 2]])
    assert "several sheets hold data: 'Notes', 'Data'; set `sheet`" in archive.refusal(data)
    assert "the workbook has 'Notes', 'Data'" in archive.refusal(data, sheet="Sales")
    assert archive.merged(data, sheet="data") == ONE


def test_a_workbook_that_cannot_be_read_is_parked(archive):
    far_apart = workbook(Data={0: ["a"], 1_000_000: [None] * 90 + ["x"]})
    assert "2 GiB of memory" in archive.refusal(far_apart)
    assert "cannot be read as a workbook" in archive.refusal(archive.zipped({"[Content_Types].xml": "x"}))


def test_a_zips_members_are_merged(archive):
    data = archive.zipped({"in/1.csv": ONE, "2.xlsx": workbook(Data=[["b", "a"], [4, 3]]), "readme.txt": "Hello\n"})
    assert "readme.txt: its columns are [Hello]" in archive.refusal(data)
    merged = archive.merged(data, members=["*.csv", "*.xlsx"], add={"from": "{member}"})
    assert merged == "a,b,from\n1,2,in/1.csv\n3,4,2.xlsx\n"
    assert "a zip inside another file" in archive.refusal(archive.zipped({"inner.zip": data}))


def test_a_zip_is_used_whole_or_not_at_all(archive, database):
    files = {"a.zip": archive.zipped({"1.csv": "a,b\n7,7\n", "2.csv": "a,b\n8,8\n9\n"}), "b.csv": TWO}
    for outcome in (archive.merge(files), archive.load(database, files)):
        assert outcome.parked["a.zip"].startswith("2.csv: line 3: ")
    assert ((archive.home / "out.csv").read_text(), database.rows()) == (TWO, [("3", "4")])
    for members in ({"1.csv": ONE, "2.csv": "a,b\n8,8\n"}, {"1.csv": ONE}):
        archive.load(database, {"a.zip": archive.zipped(members)})
    assert database.rows() == [("1", "2"), ("3", "4")]


def test_rows_are_counted_without_a_job(archive):
    (path := archive.home / "a.zip").write_bytes(archive.zipped({"1.csv": ONE + "TRL,1", "2.csv": TWO + "5,x\nTRL,2"}))
    feed = {"footer": "TRL,{rows}"}
    with open_contents(path, path.name) as members:
        assert count_rows(members, read_options(Settings(table=feed), Options), {}) == 3
        with pytest.raises(Malformed, match=r"2\.csv: line 3: column 'b': 'x' is not a number"):
            count_rows(members, read_options(Settings({"types": {"b": "integer"}}, table=feed), Options), {})


def test_a_reading_that_is_given_up_waits_for_no_thread(archive):
    (path := archive.home / "a.csv").write_text(ONE + "3,4\n" * WORTH_A_THREAD)
    started, release, ended = threading.Event(), threading.Event(), []

    def convert(*_):
        started.set()
        ended.append(release.wait(5))

    with open_contents(path, path.name) as [member]:
        sheet = Sheet(member, Options(), {})
        sheet.lay_out({name: declared(name, Options()) for name in sheet.names})
        converted = convert_all([sheet], convert)
        next(converted)
        assert started.wait(5)
        converted.close()
        assert not ended
        release.set()
