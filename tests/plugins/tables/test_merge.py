import datetime as dt
import json
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet
import pytest
import xxhash

from stampsync.plugin import Notes, Parked, Settings, StampsyncError
from stampsync_tables import Merge

ONE, TWO = "a,b\n1,2\n", "a,b\n3,4\n"


def test_columns_are_aligned_by_name(archive):
    assert archive.merged(ONE, " B,a\n4,3\n") == "a,b\n1,2\n3,4\n"
    assert archive.merged("Store ID,x\n1,2\n", "y,store_id\n4,3\n", rename={"Y": "x"}) == "Store ID,x\n1,2\n3,4\n"


def test_the_odd_file_is_refused_even_when_it_comes_first(archive):
    outcome = archive.merge({"0.csv": "a,b,c\n5,6,7\n", "1.csv": ONE, "2.csv": TWO})
    assert list(outcome.parked) == ["0.csv"]
    assert "[a, b, c], but 1.csv has [a, b]" in outcome.parked["0.csv"]
    assert (archive.home / "out.csv").read_text() == "a,b\n1,2\n3,4\n"


def test_union_fills_the_gaps(archive):
    assert archive.merged(ONE, "c,a\n7,5\n", union=True, add={"n": "{name}"}) == "a,b,c,n\n1,2,,0.csv\n5,,7,1.csv\n"


def test_a_large_field_survives(archive):
    field = '"' + "long, line\r\n" * 17_000 + '"'
    assert archive.merged(f"\ufeffa,b\r\n1,{field}", TWO) == f"a,b\n1,{field}\n3,4\n"


@pytest.mark.parametrize("union", [False, True])
def test_a_bad_file_leaves_no_rows_and_no_columns(archive, union):
    outcome = archive.merge({"0.csv": "a,z\n" + "8,9\n" * 400_000 + "8\n", "1.csv": ONE}, union=union)
    assert (list(outcome.parked), outcome.written) == (["0.csv"], 1)
    assert (archive.home / "out.csv").read_text() == ONE


def test_added_columns(archive):
    add = {"At, local": "{now}", "day": "{date:%d %b, %Y}"}
    assert archive.merged(ONE, add=add) == 'a,b,"At, local",day\n1,2,2024-01-15 06:30:00-06:00,"15 Jan, 2024"\n'
    assert "cannot add ' B'" in archive.refusal(ONE, add={" B": "x"})
    assert "'bad.csv' is not a number" in archive.refusal(ONE, add={"n": "{name}"}, types={"n": "integer"})


@pytest.mark.parametrize(
    ("name", "cell"),
    [("=1+1", "'=1+1"), ("@x", "'@x"), (" -1+1", "' -1+1"), ("-5", "-5"), ('x",=1', '"x"",=1"'), ("\udce9", r"\xe9")],
)
def test_a_file_name_stays_text(archive, name, cell):
    archive.merge({name: ONE}, add={"file": "{name}"})
    assert (archive.home / "out.csv").read_text() == f"a,b,file\n1,2,{cell}\n"


def test_parquet_keeps_text_and_applies_types(archive):
    files = {
        "1.csv": "zip;n;d;ok;day\n00601;7;1,50;yes;15.01.2024\n",
        "2.csv": "zip,n\n,\nNA,\n",
        "3.csv": "zip,n\n1\n",
    }
    types = {"n": "integer", "d": "decimal", "ok": "boolean", "day": "date", "at": "timestamptz"}
    assert list(archive.merge(files, to="out.parquet", union=True, types=types, add={"at": "{now}"}).parked) == [
        "3.csv"
    ]
    assert pyarrow.parquet.read_table(archive.home / "out.parquet").to_pydict() == {
        "zip": ["00601", "NA"],
        "n": [7, None],
        "d": [Decimal("1.5"), None],
        "ok": [True, None],
        "day": [dt.date(2024, 1, 15), None],
        "at": [dt.datetime(2024, 1, 15, 12, minute, tzinfo=dt.UTC) for minute in (30, 31)],
    }


@pytest.mark.parametrize("merged_before", [False, True])
def test_someone_elses_file_is_left(archive, merged_before):
    if merged_before:
        archive.merged(ONE)
    (archive.home / "out.csv").write_text("my notes")
    with pytest.raises(StampsyncError, match="not as stampsync wrote it"):
        archive.merged(TWO)
    assert (archive.home / "out.csv").read_text() == "my notes"
    assert not list(archive.home.glob(".*"))


def test_two_feeds_cannot_share_an_output(archive):
    archive.merged(ONE)
    with pytest.raises(StampsyncError, match="merge of feed 'sales'"):
        archive.merged(TWO, feed="returns")


def test_an_output_is_recognized_after_the_state_is_lost(archive):
    archive.merged(ONE)
    archive.notes = Notes()
    archive.merged(ONE)
    assert archive.merged(TWO) == TWO


def test_a_crash_between_the_note_and_the_rename(archive, monkeypatch):
    archive.merged(ONE)
    replace = Path.replace
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", lambda old, new: 1 / 0 if new.name == "out.csv" else replace(old, new))
        with pytest.raises(ZeroDivisionError):
            archive.merged(TWO)
    assert (archive.home / "out.csv").read_text() == ONE
    assert archive.merged(TWO, ONE) == "a,b\n3,4\n1,2\n"


def test_an_old_date_does_not_replace_a_newer_one(archive):
    archive.merged(TWO, day=16)
    assert archive.merged(ONE, day=15) == TWO


def test_the_output_is_as_private_as_its_files_and_skips_one_that_is_gone(archive):
    job = archive.job({"1.csv": ONE, "2.csv": TWO})
    Path(job.files[0].location).chmod(0o600)
    Path(job.files[1].location).unlink()
    parked, done = Merge(Settings({"to": "new/out.csv"}, archive.home)).run(job)
    assert parked == Parked(job.files[1], "it is no longer in the archive")
    assert Path(done.output).stat().st_mode & 0o777 == 0o600


def test_a_note_that_format_1_left_as_a_file_is_read(archive):
    (archive.home / "out.csv").write_text(ONE)
    note = {"feed": "sales", "date": "2024-01-15", "hashes": [xxhash.xxh3_128_hexdigest(ONE.encode())]}
    (archive.home / "state").mkdir()
    (archive.home / f"state/{xxhash.xxh3_64_hexdigest(b'out.csv')}.json").write_text(json.dumps(note))
    assert archive.merged(TWO) == TWO
