"""A file that is not whole is never published, and never removed."""

import gzip
import hashlib
import io
import os
import random
import zipfile

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stampsync.engine.move import formats
from stampsync.engine.move.moves import Rejected
from stampsync.plugin import new_hideout
from stampsync.rules.dates import parse_date

TEXT = random.Random(1).randbytes(1500).hex().encode()


def zipped(data=TEXT, comment=b"", compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        archive.writestr("a.csv", data)
        archive.comment = comment
    return buffer.getvalue()


def zip64():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 10)
        return zipped()


def parquet():
    pyarrow.parquet.write_table(pyarrow.table({"a": list(range(99))}), buffer := io.BytesIO())
    return buffer.getvalue()


WHOLE = {"a.csv.gz": gzip.compress(TEXT), "a.zip": zipped(comment=b"hello"), "a.XLSX": zip64(), "a.parquet": parquet()}
WHOLE["nested.zip"] = zipped(zipped(), compression=zipfile.ZIP_STORED)
ODD = {
    "members.gz": gzip.compress(TEXT) + gzip.compress(b"") + gzip.compress(bytes(3 << 20)),
    "padded.gz": gzip.compress(TEXT) + bytes(600),
    "padded.zip": zipped() + bytes(600),
    "plain text.gz": TEXT,
}


def check(name, data, step=1 << 20):
    return b"".join(formats.checked(name, (data[start : start + step] for start in range(0, len(data), step))))


@given(name=st.sampled_from([*WHOLE, *ODD]), step=st.integers(1, 3000))
def test_a_whole_file_passes_in_chunks_of_any_size(name, step):
    assert check(name, (WHOLE | ODD)[name], step) == (WHOLE | ODD)[name]


@pytest.mark.parametrize("name", WHOLE)
def test_a_cut_at_any_byte_is_noticed(name):
    for size in range(1, len(WHOLE[name])):
        with pytest.raises(Rejected, match="cut off"):
            check(name, WHOLE[name][:size], 700)


@pytest.mark.parametrize("more", [1, 2, 40])
def test_a_cut_in_a_later_gzip_member_is_noticed(more):
    with pytest.raises(Rejected):
        check("a.gz", WHOLE["a.csv.gz"] + WHOLE["a.csv.gz"][:more])


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip"])
def test_a_dropped_upload_stays_for_its_sender_to_resume(site, name):
    site.feed()
    file = site.land(name, WHOLE[name][:900])
    assert site.once("--dry-run").counts == site.once().counts == {"rejected": 1}
    changed = file.stat().st_ctime_ns
    assert (site.once().counts, file.stat().st_ctime_ns) == ({"rejected": 1}, changed), "it was claimed again"
    with file.open("ab") as upload:
        upload.write(WHOLE[name][900:])
    assert (site.once().counts, list(site.files("raw").values())) == ({"delivered": 1}, [WHOLE[name]])


@pytest.mark.parametrize(
    ("setting", "place"), [('on_reject = "quarantine"', "quarantine"), ("check_format = false", "raw")]
)
def test_where_a_cut_file_can_be_sent(site, setting, place):
    site.feed(setting)
    site.land("a.zip", WHOLE["a.zip"][:900])
    assert len(site.once().events()) == 2
    assert (len(site.files(place)), site.files("landing")) == (1, {})


@pytest.mark.parametrize(
    ("resent", "outcome"),
    [(b"a,b\n1,", "rejected"), (b"a,b\n1,2\n", "delivered"), (b"a,b\n1,2", "delivered"), (b"a,b\n7,", "delivered")],
)
def test_a_resend_that_stops_in_mid_line(site, resent, outcome):
    site.land("a.csv", b"a,b\n1,2\n3,4\n")
    site.once()
    site.land("a.csv", resent)
    assert site.once("--dry-run").counts == site.once().counts == {outcome: 1}


def test_a_resumed_claim_is_held_to_its_checksum_file(site):
    site.feed('checksum_file = "{name}.md5"')
    site.land(f"{new_hideout(parse_date('20240115', None))}/a.csv", b"the sta")
    site.land("a.csv.md5", hashlib.md5(b"the start and the end").hexdigest())
    assert (site.once().counts, site.files("raw")) == ({"rejected": 1}, {})
    assert site.files("landing")["a.csv"] == b"the sta"


@pytest.mark.parametrize(
    "path",
    [
        *(f"b.csv{end}" for end in (".writing", "._COPYING_", ".uploading", ".TEMP", ".inprogress", ".tmp.4711", "~")),
        *("_temporary/0/b.csv", "batch.tmp/b.csv", "Thumbs.db", "deep/desktop.ini", "__MACOSX/b.csv"),
    ],
)
def test_temporary_names_and_litter_are_left(site, path):
    site.feed("expect = true")
    site.land(path)
    assert (site.once().counts, list(site.files("landing"))) == ({"missing": 1}, [path])


def test_a_pattern_can_spell_a_temporary_name_out(site):
    site.feed('match = ["*.temp", "_temporary/*.csv"]')
    for path in ("oslo.temp", "_temporary/b.csv", "_temporary/b.csv.part"):
        site.land(path)
    assert (site.once().counts, list(site.files("landing"))) == ({"delivered": 2}, ["_temporary/b.csv.part"])


def test_the_nearest_marker_above_speaks_for_partitions(site):
    site.feed('marker = "_SUCCESS"')
    for path in ("job/part=1/a.csv", "job/part=2/a.csv", "other/part=1/a.csv", "job/_SUCCESS"):
        site.land(path)
    assert (site.once().counts, list(site.files("landing"))) == ({"delivered": 2, "waiting": 1}, ["other/part=1/a.csv"])


@pytest.mark.parametrize(("folder_mode", "made"), [(0o777, 0o775), (0o700, 0o700)])
@pytest.mark.sqlite_file
def test_nothing_is_more_open_than_what_it_is_made_from(site, folder_mode, made):
    site.landing.chmod(folder_mode)
    site.land("a.csv").chmod(0o666)
    (delivered,) = site.once("--metrics-file", "m.prom", umask=0).events("delivered")
    paths = (delivered["destination"], site.raw, ".stampsync/ledger.sqlite")
    assert [os.stat(site.home / path).st_mode & 0o777 for path in paths] == [0o664, made, 0o600]
    site.once("--metrics-file", ".stampsync/m.prom", umask=0o022)
    assert [(site.home / path).stat().st_mode & 0o005 for path in (".stampsync", ".stampsync/m.prom")] == [5, 4]
