"""Files that could be misread are parked with what settles them, and their lookalikes pass."""

import csv
import io
import re

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

HEAD, ROWS = "item,qty,amount\n", "pen,1,5\nink,2,6\n"
CLEAN = HEAD + ROWS
NUMBERED = "id,name,amount\n1,pen,5\n2,ink,6\n"
NAMES = {"header": False, "columns": ["item", "qty", "amount"]}
COLUMNS = {"columns": ["item", "amount"]}
SKIP = {"total_row": "skip"}
STRAY = 'id\titem\tqty\n1\t"Big box\t3\n2\tLid\t4\n3\tPipe 12"\t5\n4\tCap\t6\n'
AS_TEXT = 'id,item,qty\n1,"""Big box",3\n2,Lid,4\n3,"Pipe 12""",5\n4,Cap,6\n'

# The file, the line that is named, the settings that settle it, and the result if it is not CLEAN.
SETTLED = {
    "no header": (ROWS, 1, NAMES),
    "no header, dates": ("1001,2024-01-15,12.50\n1002,2024-01-16,3.00\n", 1, NAMES, HEAD + "{}"),
    "no header, one row": ("1001,2024-01-15,12.50\n", 1, NAMES, HEAD + "{}"),
    "no header, a null first": ("1001,NA,12.50\n1002,7,3.00\n", 1, NAMES, HEAD + "{}"),
    "no header, codes": ("ST001,Al,x\nST002,Bo,y\n", 1, NAMES, HEAD + "{}"),
    "no header, addresses": ("Al,Ng,al@example.com\nBo,Li,bo@example.com\n", 1, NAMES, HEAD + "{}"),
    "no header, words": ("Al,Ng,open\nBo,Li,open\nCy,Wu,open\n", 1, NAMES, HEAD + "{}"),
    "no header, years": ("Al,1985,x\nBo,1990,y\n", 1, NAMES, HEAD + "{}"),
    "numbers as names": ("size,1,2\nS,5,6\n", 1, {"header": True}, "{}"),
    "stray quotes": (STRAY, 2, {"quote": ""}, AS_TEXT),
    "stray quotes, commas": (STRAY.replace("\t", ","), 2, {"quote": ""}, AS_TEXT),
    "one stray quote": ('a\tb\n1\t"x\n2\ty\n', 2, {"quote": ""}, 'a,b\n1,"""x"\n2,y\n'),
    "true quotes": ('a\tb\n1\t"x\n2\ty"\n', 2, {"quote": '"'}, 'a,b\n1,"x\n2\ty"\n'),
    "single quotes": ("'a','b'\n'x, y','z'\n", 1, {"quote": "'"}, 'a,b\n"x, y",z\n'),
    "total": (CLEAN + "Total,3,11\n", 4, SKIP),
    "total, kept": (CLEAN + "Total,3,11\n", 4, {"total_row": "keep"}, "{}"),
    "grand total": (CLEAN + "Grand Total:,---,11\n", 4, SKIP),
    "total with a count": (CLEAN + "TOTAL (2 rows),2,11\n\n,,\n", 4, {"footer": "TOTAL ({rows} rows)*"}),
    "total under numbers": (NUMBERED + "Summe,EUR,12\n", 4, SKIP, NUMBERED),
    "total further right": (NUMBERED + ",Total,11\n", 4, SKIP, NUMBERED),
    "two totals": (CLEAN + "Subtotal,3,11\nTotal,3,13\n", 4, SKIP),
    "subtotals": (
        HEAD + "pen,1,5\nSubtotal,,5\nink,2,6\nSubtotal,,6\n",
        3,
        {"comment": "Subtotal"},
    ),
    "a group's total, last": (CLEAN + "Office Total,3,11\n", 4, {"total_row": "keep"}, "{}"),
    "trailer": (CLEAN + "TRL,2,\n", 4, {"footer": "TRL,{rows}*"}),
    "trailer, quoted": (CLEAN + '"TRL","0002",11\nanything "else', 5, {"footer": "TRL,{rows}*"}),
    "unknown trailer": (NUMBERED + "ZZ,2,11\n", 4, {"footer": "ZZ,{rows},*"}, NUMBERED),
    "footnotes": (CLEAN + "* provisional figures,,\nSource: our own books,,\n", 4, {"footer": "? provisional*"}),
    "note under numbers": (NUMBERED + "\nConfidential,,\n", 5, {"footer": "Confidential"}, NUMBERED),
    "total and note": (CLEAN + "Total,3,11\n,,\nAll amounts are in euros,,\n", 4, {"footer": "Total,*"}),
    "no records": (HEAD + "TRL,0,\n", 2, {"footer": "TRL,{rows}"}, HEAD),
    "sums alone": (CLEAN + ",3,11\n", 4, SKIP),
    "a sentence": (CLEAN + "Generated on 2024-01-15,,\n", 4, {"footer": "Generated on *"}),
    "details below": (CLEAN + ",,\nMade by,Jo,\n", 5, {"footer": "Made by*"}),
    "record types": ("H,20240115,x\nD,1,5\nD,2,6\n", 1, {"comment": "H,", **NAMES}, HEAD + "D,1,5\nD,2,6\n"),
    "a comment that fits": (HEAD + "# a, b, c\n" + ROWS, 2, {"comment": "#"}),
    "spaces": (CLEAN.replace(",", " "), 1, {"delimiter": " "}),
    "end of report": (CLEAN + "END OF REPORT", 4, {"footer": "END OF REPORT"}),
    "header record": (HEAD + "HDR,20240115,ACME\n" + ROWS, 2, {"comment": "HDR,"}),
    "units": (HEAD + ",kg,EUR\n" + ROWS, 2, {"comment": ",kg"}),
    "thorn": (CLEAN.replace(",", "þ"), 1, {"delimiter": "þ"}),
    "thorn in windows-1252": (CLEAN.replace(",", "þ").encode("cp1252"), 1, {"delimiter": "þ"}),
    "tilde": (CLEAN.replace(",", "~"), 1, {"delimiter": "~"}),
    "tilde, and commas": ("a~b\n1~x,y\n2~z,w\n", 1, {"delimiter": "~"}, 'a,b\n1,"x,y"\n2,"z,w"\n'),
    "tildes and bar": ('a~|~b\nx|y~|~"~|~"\n', 1, {"delimiter": "~|~"}, "a,b\nx|y,~|~\n"),
    "keys and values": ("Account,123\nDate,2024-01-15\n" + CLEAN, 1, COLUMNS),
    "keys and words": ('Report,Sales\nBy,Jo 5"\nFor,all\n' + CLEAN, 1, COLUMNS),
    "padded keys": ("Report,Sales,\nBy,Jo,\n" + CLEAN, 1, COLUMNS),
    "keys over two columns": ("Report,Sales\n\nid,qty\n1,2\n", 1, {"columns": ["id"]}, "id,qty\n1,2\n"),
    "names of groups": ("What,Figures,\n" + CLEAN, 1, COLUMNS),
    "comments": (HEAD + 'pen,1,5\n# a "note\nink,2,6\n', 3, {"comment": "#"}),
    "escaped quotes": ('a,b\n1,"say \\"hi\\" C:\\temp\\\\"\n', 2, {"escape": "\\"}, 'a,b\n1,"say ""hi"" C:\\temp\\"\n'),
    "escaped commas": ("a,b\n1,x\\,y\n", 2, {"escape": "\\"}, 'a,b\n1,"x,y"\n'),
}


@pytest.mark.parametrize("case", SETTLED)
def test_a_doubtful_file_is_parked_until_a_setting_settles_it(archive, case):
    data, line, setting, *result = SETTLED[case]
    reason = archive.refusal(data)
    assert reason.startswith(f"line {line}: "), reason
    assert "The line is: " in reason
    assert {f"`{key}" for key in setting} & set(re.findall(r"`\w+", reason)), reason
    assert archive.merged(data, **setting) == (
        result[0].replace("{}", data) if result and isinstance(data, str) else CLEAN
    )


@pytest.mark.parametrize(
    "data",
    [
        "country,2022,2023\nFrance,1200,1350\nPeru,2010,88\n",
        "2022,2023\n1.5,2.5\n3,4\n",
        "region,2024\nnorth,350\n",
        "store,2024-01-01,2024-01-02\nA,5,6\n",
        "id,1,2,3\n7,5,6,7\n",
        "name,Q1,Q2\nAl,5,6\n",
        "address1,address2\nHigh St 1,Flat 2\n",
        "<TICKER>,<DATE>\nX,20240115\n",
        "Order #\nA#1\n",
        "type,name\ntext,name\n",
        "firm,staff,sales\nShell,5,20\nBP,6,30\nTotal,7,40\n",
        "firm,city,sales\nShell,London,20\nTotal,Paris,20.5\n",
        "firm,staff,note\nShell,5,\nBP,6,x\nTotal,7,\n",
        "firm,city,sales\nShell,London,20\nTotal Wine,Bethesda,\n",
        "firm,city,sales\nShell,London,20\nTotal,Paris,20\nBP,Rome,5\nElf Total,Pau,5\n",
        "line,amount\nNet total,100\nTax,19\nOrder total,120\n",
        "name,phone,city\nAl,1,Rome\nMary Jane Smith,,\n",
        "id,name,qty\n1,a,2\n2,b,3\nA3,,\n",
        "age,count\n18,5\n19,7\nunknown,3\n",
        "flag,n,m\nF,1,9\nF,7,9\nT,8,9\n",
        "what,n\n# of pens,5\n# of lids,6\n",
        "name,city,n\nAcme,Rome,5\nTotal,Paris,5\n",
        "event,n\nStart,1\nMiddle,2\nEnd,3\n",
        "code,qty,price\nHDR,1,5\nSDR,2,6\n",
        "name,score\nAl,pending\nBo,5\nCy,6\n",
        'id,address\n1,"12 High St\nLondon, UK"\n2,"Flat 1\nLeeds,UK"\n',
        'a,b\n1,"x\na,b\ny"\n',
        "name\nname\nAl\n",
    ],
)
def test_a_lookalike_is_data_as_it_stands(archive, data):
    assert archive.merged(data) == data


@pytest.mark.parametrize(
    ("data", "options", "reason"),
    [
        ("\n<!DOCTYPE html>\n<html><body>Error</body></html>\n", {}, "line 2: this is an HTML or XML page"),
        ("<h1>502 Bad Gateway</h1>\n", {}, "an HTML or XML page"),
        ("-----BEGIN PGP MESSAGE-----\n\nhQEMA\n", {}, "a PGP message"),
        ('{"error":"denied","code":403}', {}, "this is JSON"),
        ("id    name\n1     Al\n", {}, "parted by spaces"),
        ("a,b,c\n1,x,\n2,Smith, Jo,\n", {}, "line 3: this row has 4 fields"),
        ("a,b\n1,2,\n3,4,5\n", {}, "line 3: this row has 3 fields"),
        (CLEAN + "qty,item,amount\n3,cap,7\n", {}, "line 4: this is the header again, with its columns in another"),
        (CLEAN + "TRL,3,\n", {"footer": "TRL,{rows}*"}, "line 4: the `footer` counts 3 rows, but the file has 2"),
        (CLEAN, {"footer": "TRL,{rows}*"}, "no line matches `footer`"),
        (CLEAN + "END\n" + CLEAN + "END\n", {"footer": "END"}, "line 4: `footer` matches this line and a later one"),
        (CLEAN + "Total,3,11\nEND\n", {"footer": "END"}, "line 4: the last row looks like a total"),
        (CLEAN + "cut off in the mid", SKIP, "line 4: this row has 1 field"),
        (CLEAN + "* estimated,,\n", SKIP, "line 4: this looks like a note"),
        (CLEAN + "Total,7,40\n", SKIP, "line 4: this looks like a total that does not add up"),
        ("404 Not Found\n", {}, "one line of text"),
        ("HDR,20240115,ACME\n" + ROWS, NAMES, "line 1: this looks like a header record"),
        ("pen,1\n", NAMES, "line 1: this row has 2 fields, but `columns` has 3"),
        (CLEAN, {"columns": ["item", "price"]}, "line 1: the header lacks 'price'"),
        (ROWS, COLUMNS, "set `header = false`"),
        ("a,b\n1,£5\n2,£6\n".encode() + b"3,\xe9\n", {}, "line 4: this mixes UTF-8"),
        (b"a,b\n3,caf\xe9\n" + "1,Müller\n".encode(), {}, "line 2: this mixes UTF-8"),
    ],
)
def test_what_is_no_whole_table_is_parked_with_the_cause(archive, data, options, reason):
    assert reason in archive.refusal(data, **options)


def test_a_total_is_found_below_many_blocks(archive):
    rows = HEAD + "pen,1,5\n" * 300_000
    assert "line 300002: the last row looks like a total" in archive.refusal(rows + "Total,300000,1500000\n")
    assert archive.merged(rows + "TRL,300000\n", footer="TRL,{rows}") == rows
    assert archive.merged(rows.replace("pen", "cap", 1) + "Total,2,7\n").endswith("Total,2,7\n")


def test_a_footer_or_comment_inside_quotes_is_a_value(archive):
    data = 'a,b\n1,"x\nEND\n# y\nz"\n'
    assert archive.merged(data + "END\n", footer="END", comment="#") == data


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ("a,A,a_2\nx,y,z\n", "a,A_3,a_2\nx,y,z\n"),
        (",name,,\n0,Al,,\n1,Bo,,x\n", "column_1,name,column_4\n0,Al,\n1,Bo,x\n"),
        pytest.param("a,,b\n" + "1,,2\n" * 300_000 + "1,x,2\n", None, id="late value"),
    ],
)
def test_every_column_gets_a_name(archive, data, expected):
    assert archive.merged(data) == (expected or data.replace("a,,b", "a,column_2,b"))


@pytest.mark.parametrize(
    ("encoding", "words"),
    [("cp1251", "Москва"), ("cp1250", "Poznań Wrocław"), ("cp1250", "Dvořák"), ("gbk", "北京市"), ("cp1253", "Αθήνα")],
)
def test_another_code_page_is_parked_with_a_hint(archive, encoding, words):
    text = "id,city\n" + "1,London\n" * 300 + f"2,{words}\n"
    reason = archive.refusal(text.encode(encoding))
    assert re.match(r'line 302: .*`encoding` to "\w+"\. The line is: 2,', reason)
    assert archive.merged(text.encode(encoding), encoding=encoding) == text


@pytest.mark.parametrize("words", ["£5.00", "Müller", "São Paulo", "it\u2019s 25°C", "Crème brûlée", "Peña", "„groß“"])
def test_windows_1252_is_read_unasked(archive, words):
    text = "id,note\n" + "1,plain\n" * 300 + f"2,{words}\n"
    assert archive.merged(text.encode("cp1252")) == text


CELLS = st.text("xy1 ,;\t|~\"'\\\n\r#é", max_size=5) | st.sampled_from(["Total", "12.50", "2024-01-15", "7", "x y"])


@settings(max_examples=600, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_a_table_in_any_dialect_is_read_exactly_or_parked(archive, monkeypatch, data):
    names = ["id", "name", "amount", "note"][: data.draw(st.integers(2, 4))]
    row = st.lists(CELLS, min_size=len(names), max_size=len(names)).filter(lambda cells: "".join(cells).strip())
    rows = data.draw(st.lists(row, max_size=6))
    delimiter, quote = data.draw(st.sampled_from(",;\t|~þ")), data.draw(st.sampled_from('""\''))
    escape, header, told = (
        data.draw(st.sampled_from([None, None, "\\"])),
        data.draw(st.booleans()),
        data.draw(st.booleans()),
    )
    ending, quoting = (
        data.draw(st.sampled_from(["\n", "\r\n"])),
        data.draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    )
    assume(
        header or not all(cell[:1] in " " for first in rows[:1] for cell in first[1:])
    )  # or the space is the delimiter's
    # With no header, "~;" is as good a row of another dialect.
    assume(header or told or delimiter not in "~þ" or not rows or set(",;\t|").isdisjoint("".join(rows[0])))
    lines = []
    for cells in [names] * header + rows:
        dialect = {"delimiter": delimiter, "quotechar": quote, "escapechar": escape, "doublequote": not escape}
        csv.writer(text := io.StringIO(), quoting=quoting, **dialect).writerow(cells)
        lines.append(text.getvalue().removesuffix("\r\n") + ending)
    # Nothing in a file need show an escape, another quote or a missing header, so those are always told.
    options = {"escape": escape, "quote": quote if told or quote != '"' else None}
    options |= {} if header else {"header": False, "columns": names}
    options |= {"delimiter": delimiter, "total_row": "keep", "header": header, "comment": ""} if told else {}
    monkeypatch.setattr("stampsync_tables.reader.BLOCK_SIZE", data.draw(st.sampled_from([7, 1 << 20])))
    monkeypatch.setattr("stampsync_tables.reader.SMALL_BLOCK", data.draw(st.sampled_from([0, 1 << 20])))
    content = "".join(lines).encode(data.draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))
    if parked := archive.merge({"a.csv": content}, **options).parked:
        assert not told, parked
    else:
        assert list(csv.reader(io.StringIO((archive.home / "out.csv").read_bytes().decode(), newline=""))) == [
            names,
            *rows,
        ]


@pytest.mark.parametrize("quote", "\"'")
def test_an_odd_delimiter_is_noticed_where_a_value_spans_lines(archive, quote):
    assert "set `delimiter`" in archive.refusal(f"id~name~amount\n~{quote}\r1{quote}~\n", quote=quote)


def test_a_header_with_an_odd_delimiter_is_no_title_above_values_with_commas(archive):
    assert 'parted by "~"' in archive.refusal("id~address\nA~1 High St,Leeds,UK\nB~2 Low St,York,UK\n")
    table = "id,time,note\n1,10:00:00,a\n2,11:00:00,b\n"
    assert archive.merged(f"Run at 09:00:00\n{table}") == table


@pytest.mark.parametrize("rows", [2, 40_000])
@pytest.mark.parametrize("label", ["{} Total", "Total {}", "Subtotal"])
def test_subtotals_are_not_left_as_data_when_the_total_is_skipped(archive, rows, label):
    groups = [f"{name},{'pen' * 9},2\n" * rows + f"{label.format(name)},,{2 * rows}\n" for name in ("North", "South")]
    data = f"region,item,amount\n{''.join(groups)}Grand Total,,{4 * rows}\n"
    assert "looks like a subtotal" in archive.refusal(data, **SKIP)
