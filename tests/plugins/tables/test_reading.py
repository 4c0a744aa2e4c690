"""Files as people save them, and files that must be refused."""

import bz2
import csv
import gzip
import io
import lzma
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stampsync_tables import reader
from stampsync_tables.options import Options
from stampsync_tables.text import Malformed, TextFile

CLEAN = 'id,name,amount\n00601,"Müller, Jo",1.50\nNA,"say ""hi""",€5\n'


def saved(delimiter=",", **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **dialect).writerows(csv.reader(io.StringIO(CLEAN)))
    return text.getvalue()


SAVED = {
    "clean": CLEAN,
    "semicolon": saved(";"),
    "tab": saved("\t"),
    "pipe": saved("|"),
    "all quoted": saved(";", quoting=csv.QUOTE_ALL),
    "sep line": "sep=^\r\n" + saved("^"),
    "byte-order mark": "\ufeff" + CLEAN,
    "two byte-order marks": "\ufeff\ufeff" + saved(quoting=csv.QUOTE_ALL),
    "utf-16": saved("\t").encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": saved(),
    "cr": saved(lineterminator="\r"),
    "cr cr lf": saved(lineterminator="\r\r\n"),
    "no final newline": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "rows of separators": ",,\n" + CLEAN.replace("\n", '\n,,\n,\n"", ,\n'),
    "title": "Daily sales\n" + CLEAN,
    "padded title": "Daily sales;;\n;;\n" + saved(";"),
    "title with a comma": "Sales, January 2024\n\n" + CLEAN,
    "title with another delimiter": "Sales, January 2024\n" + saved(";"),
    "export details": "# Exported: today, 09:00\nUser:,jo\n" + CLEAN,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "spaced header": CLEAN.replace("id,name", " id , name"),
    "space after each comma": 'id, "name", amount\n00601, "Müller, Jo", 1.50\nNA, "say ""hi""", €5\n',
    "space before unquoted values": 'id, name, amount\n00601,"Müller, Jo", 1.50\nNA,"say ""hi""", €5\n',
    "only the rows end in a separator": CLEAN.replace("\n", ",\n").replace("amount,", "amount"),
    "only the header ends in a separator": CLEAN.replace("amount", "amount,"),
    "ctrl-z": CLEAN + "\x1a",
    "ctrl-z after the last value": CLEAN.rstrip() + "\x1a\r\n",
    "header again": CLEAN.replace("NA,", "id,name,amount\nNA,"),
    "two files joined": "\ufeff" + saved(";").replace("NA;", '\ufeff"ID";"Name";"Amount"\r\nNA;'),
    "header record": "HDR,20240115,ACME\n" + CLEAN,
    "bz2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "gzip": gzip.compress(saved(";").encode("utf-16"), mtime=0),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_file_reads_as_the_clean_one(archive, form):
    assert archive.merged(SAVED[form]) == CLEAN


@pytest.mark.parametrize("rows", [3, 3000, 20_000])
@pytest.mark.parametrize(
    "header",
    [
        '"The ""best"" one",b,c',
        '"Size 12""",b,c',
        '"A rather long name of a\ncolumn",b,c',
        "Äpfel,Öl,c",
        "a\xa0,b\xa0,c",
        "a,b,,c",
        pytest.param(",".join(f"name{number:02}x" for number in range(60)), id="wide"),
    ],
)
def test_the_header_again_is_no_row_whatever_its_names_and_the_size_of_the_file(archive, header, rows):
    names = next(csv.reader([header]))
    body = (",".join("1" * len(names)) + "\n") * rows
    for again in (header, header.swapcase()):
        assert archive.merge({"a.csv": f"{header}\n{body}{again}\n{body}"}).written == 2 * rows
    csv.writer(backwards := io.StringIO()).writerow(names[::-1])
    assert "in another order" in archive.refusal(f"{header}\n{body}{backwards.getvalue()}{body}")


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ("id;amt, EUR\n1;2,5\n", 'id,"amt, EUR"\n1,"2,5"\n'),
        ("id,tags\n1,a;b\n2,c;d\n", None),
        ("name\nAl\nx;y\nBo\n", None),
        ("#id,name\nx,y\n", None),
        ("a,b\n", None),
        ("a,b\nTotal,\nTotal,2\n", None),
        ('a,b,c\n1,2,"x\nTotal,,"\n', None),
        ('a,b\n1,5" pipe\n2, x \n', 'a,b\n1,"5"" pipe"\n2, x \n'),
        ('a,b\r\n1,"x\r\n\r\ny"\r\n,2\r\n', 'a,b\n1,"x\r\n\r\ny"\n,2\n'),
        ("a;b\n\ufeff1;2\n", "a,b\n\ufeff1,2\n"),
    ],
)
def test_lookalikes_are_kept(archive, data, expected):
    assert archive.merged(data) == (expected or data)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ("a,b\n1,2\n3\n", "line 3: this row has 1 field, but the header on line 1 has 2"),
        ("a,b\nx,y,z\nx,y,z\n", "line 2: this row has 3 fields"),
        ('Title\r\n\r\na,b\r\n1,"x\r\ny"\r\n\r\n3,4,\r\n', "line 7: this row has 3 fields"),
        ('a,b\n1,2\n3,"cut\noff', "line 3: the file ends inside quotes"),
        ('a,b\n1,"open\n2,"next"\n', "line 2: text follows a closing quote"),
        ("name\nAl\nBo\nSmith, Jo\n", "line 4: this row has 2 fields"),
        ("amount\n1,5\n2,5\n", "line 2: this row has 2 fields"),
        ("a,b;c\n1,2;3\n", "line 1: the delimiter could be ',' or ';'"),
        ('"a,b\n1,2\n', "line 1: the header has a quote"),
        (" \n,,\n", "there is no header"),
        (b"\xef\xbb\xbfa,b\n1,2\n3,\xe9\n", "mixes UTF-8 with another encoding"),
        pytest.param(
            "a,b\né,2\n".encode() + b"1,2\n" * 600_000 + b"3,\xe9\n", "line 600003: this is not utf-8", id="late"
        ),
        ("a,b\n1,2\n".encode("utf-16")[:-1], "this is not UTF-16"),
        (gzip.compress(b"a,b\n1,2\n", mtime=0)[:-6], "damaged or cut off"),
        (b"\x89PNG\x14\0\x06\0\x08\0\0\0" + bytes(range(256)), "not a text file"),
        pytest.param("x" * (2 << 20), "first line is over 1 MiB", id="endless header"),
        pytest.param('a,b\n1,"' + "x\n" * (9 << 20), "line 2: this row is over 16 MiB", id="endless row"),
        pytest.param("a,b\r\n" + "1,2\r\n" * 500_000 + "3\r\n", "line 500002: ", id="far down"),
    ],
)
def test_a_malformed_file_is_refused_with_its_line(archive, data, reason):
    assert reason in archive.refusal(data)
    assert not (archive.home / "out.csv").exists()


def test_the_first_accent_may_come_late(archive):
    text = "a,b\n" + "1,2\n" * 600_000 + "3,café\n"
    assert archive.merged(text.encode("cp1252")) == text


def test_settings_override_detection(archive):
    assert archive.merged("a,b;c\n1,2;3\n", delimiter=";") == '"a,b",c\n"1,2",3\n'
    assert archive.merged("a,b\n1,Привет\n".encode("cp1251"), encoding="cp1251") == "a,b\n1,Привет\n"
    assert archive.merged("Store,7\na,b,c\n1,2,3\n", header_line=2) == "a,b,c\n1,2,3\n"
    assert archive.merged(",a\n0,x\n", rename={"": "index"}) == "index,a\n0,x\n"


@pytest.mark.parametrize("ending", ["", "\r\n", "\n;;\n"])
def test_a_total_is_neither_added_nor_dropped_unasked(archive, ending):
    data = "a;b;c\nx;y;2\nTotal;;2" + ending
    assert "line 3: the last row looks like a total" in archive.refusal(data)
    assert archive.merged(data, total_row="skip") == "a,b,c\nx,y,2\n"
    assert archive.merged(data, total_row="keep") == "a,b,c\nx,y,2\nTotal,,2\n"


def strictly(body):
    """What the standard library makes of rows below a header of two columns, or None if they are malformed."""
    try:
        rows = [row for row in csv.reader(io.StringIO(body, newline=""), strict=True) if any(map(str.strip, row))]
    except csv.Error:
        return None
    return rows if all(len(row) == 2 for row in rows) else None


FIELDS = st.sampled_from(["", "x", " ", "é", 'x"', '""', '"x"', '"x,"', '",x"', '"\n"', '"x\r\n"""', '"""x"",\r"', '"'])
ROWS = st.tuples(FIELDS, st.just(","), FIELDS, st.sampled_from(["\n", "\n", "\r\n", "\r"])).map("".join)


@settings(max_examples=400)
@given(st.lists(ROWS, max_size=8).map("".join) | st.text('x,"\n\r ', max_size=20), st.integers(1, 40))
@example('x,"a\nb"\nx","\n"\n', 3)
def test_blocks_of_any_size_agree_with_the_standard_library(body, size):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "BLOCK_SIZE", size)
        patch.setattr(reader, "SMALL_BLOCK", size % 2 * 100)
        path = Path(folder, "file.csv")
        path.write_bytes(f"a,b\n1,2\n{body}".encode())
        options = Options(delimiter=",", quote='"', header=True, total_row="keep")
        file, rows = reader.Reader(TextFile(lambda: path.open("rb"), "utf-8"), options), []
        try:
            for block in file.blocks():
                parsed = [list(row) for row in zip(*(c.to_pylist() for c in file.columns(block)), strict=True)]
                if (tidy := file.tidy(block)) is not None:
                    assert list(csv.reader(tidy.decode().splitlines())) == parsed
                rows += parsed
        except Malformed:
            rows = None
        assert rows == strictly(f"1,2\n{body}")
