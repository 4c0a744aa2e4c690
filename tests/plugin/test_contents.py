"""The contents reader, on real compressed files."""

import bz2
import gzip
import io
import lzma
import os
import random
import struct
import subprocess
import sys
import zipfile

import pytest

from stampsync.plugin import Unreadable, open_contents

DATA = b"a,b\n" + random.Random(1).randbytes(40_000).hex().encode()
METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
UNDER_A_CAP = """
import pathlib, resource, sys
from stampsync.plugin import Unreadable, open_contents
resource.setrlimit(resource.RLIMIT_DATA, (120 << 20, 120 << 20))
try:
    with open_contents(pathlib.Path(sys.argv[1]), "file") as members:
        for member in members:
            with member.open() as stream:
                while stream.read(1 << 20):
                    pass
except Unreadable as error:
    print(error)
"""


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return data.getvalue()


class Pipe(io.RawIOBase):
    """Like the output of a cipher: it cannot seek."""

    def __init__(self, data):
        self.data = io.BytesIO(data)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.data.readinto(memoryview(buffer)[:5000])


@pytest.fixture(params=["path", "stream"])
def read(request, tmp_path):
    def read(data, name="file", members=()):
        (path := tmp_path / "file").write_bytes(data)
        found = {}
        with open_contents(path if request.param == "path" else lambda: Pipe(data), name, members) as listed:
            for member in [*listed, *listed]:
                with member.open() as stream:
                    found[member.name] = stream.read()
        return found

    return read


@pytest.mark.parametrize(
    ("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".bz2", bz2.compress), (".XZ", lzma.compress)]
)
def test_a_compressed_file_is_one_member(read, suffix, pack):
    assert read(pack(DATA) + pack(b"more"), f"a.csv{suffix}", ["*.txt"]) == {"a.csv": DATA + b"more"}


@pytest.mark.parametrize("method", METHODS)
def test_a_zip_gives_its_files_and_no_litter(read, method):
    litter = dict.fromkeys(["in/", "__MACOSX/in/._a.csv", ".DS_Store", "in/Thumbs.db", "~$a.csv"], b"")
    data = zipped({"in/a.csv": DATA, **litter, "B.CSV.gz": gzip.compress(b"b"), "notes.txt": b"n"}, method)
    assert read(data) == {"in/a.csv": DATA, "B.CSV": b"b", "notes.txt": b"n"}
    assert list(read(data, members=["*.csv"])) == ["in/a.csv", "B.CSV"]
    assert list(read(data, members=["in/*", "**/notes.*"])) == ["in/a.csv", "notes.txt"]


def test_a_large_zip_in_a_stream_is_read_in_few_passes():
    members = {f"{number}.bin": random.Random(number).randbytes(100_000) for number in range(100)}
    data, passes = zipped(members, zipfile.ZIP_STORED), []
    with open_contents(lambda: passes.append(1) or Pipe(data), "a.zip") as listed:
        for member in listed:
            with member.open() as stream:
                assert stream.read() == members[member.name]
    assert len(passes) == 2


def test_no_name_leads_outside(read):
    assert list(read(zipped({"../../a": b"", "/etc/b": b"", "..\\c\\d": b""}))) == ["a", "etc/b", "c/d"]


def test_a_document_is_not_taken_apart(read):
    data = zipped({"[Content_Types].xml": b"", "xl/workbook.xml": b""})
    assert read(data, "a.xlsx", ["*.csv"]) == {"a.xlsx": data}


def flipped(data):
    return data[:5000] + bytes([data[5000] ^ 1]) + data[5001:]


def with_entry(data, at, value):
    """Change a field of the zip's one entry in its list."""
    at += data.rindex(b"PK\x01\x02")
    return data[:at] + value + data[at + len(value) :]


BAD = {
    **{f"cut {pack.__module__}": (pack(DATA)[:-9], "cut off") for pack in (gzip.compress, bz2.compress, lzma.compress)},
    **{f"altered zip {method}": (flipped(zipped({"a": DATA}, method)), "damaged") for method in METHODS},
    "cut zip": (zipped({"a.csv": DATA})[:-30], "cut off"),
    "empty zip": (zipped({}), "holds no file"),
    "a name twice": (zipped({"a.csv": b"1", "./a.csv": b"2"}), "more than once"),
    "password": (with_entry(zipped({"a": DATA}), 8, b"\1"), "password"),
    "deflate64": (with_entry(zipped({"a": DATA}), 10, b"\x09"), "kind of zip"),
}


@pytest.mark.parametrize("case", BAD)
def test_what_cannot_be_read_says_why(read, case):
    with pytest.raises(Unreadable, match=BAD[case][1]):
        read(BAD[case][0])


def test_members_that_match_nothing_are_no_empty_file(read):
    with pytest.raises(Unreadable, match=r"`members` matches none of the zip's files: a\.txt"):
        read(zipped({"a.txt": b""}), members=["*.csv"])


def zip_of_zeros(method):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as file, file.open("a.csv", "w") as member:
        for _ in range(140):
            member.write(bytes(1 << 20))
    return data.getvalue()


def long_list(count):
    data = zipped({"a": b""})
    start, end = data.index(b"PK\x01\x02"), data.index(b"PK\x05\x06")
    return (
        data[:start]
        + data[start:end] * count
        + data[end : end + 12]
        + struct.pack("<LLH", (end - start) * count, start, 0)
    )


BOMBS = {
    "gzip": (lambda: gzip.compress(bytes(1 << 20)) * 5000, "200 times its size"),
    "bz2": (lambda: bz2.compress(bytes(1 << 20)) * 5000, "200 times its size"),
    "xz": (lambda: lzma.compress(bytes(1 << 20)) * 5000, "200 times its size"),
    "zip": (lambda: zip_of_zeros(zipfile.ZIP_DEFLATED), "200 times its size"),
    "gzip in a zip": (lambda: zipped({"a.gz": gzip.compress(bytes(1 << 20)) * 5000}), "200 times its size"),
    "false size": (lambda: with_entry(zip_of_zeros(zipfile.ZIP_BZIP2), 24, struct.pack("<L", 1 << 21)), "200 times"),
    "many members": (lambda: long_list(10_001), "the limit is 10,000"),
    "a million members": (lambda: long_list(1_000_000), "over 10,000 members"),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_bomb_is_refused_in_little_memory(tmp_path, bomb):
    make, reason = BOMBS[bomb]
    (tmp_path / "file").write_bytes(make())
    result = subprocess.run([sys.executable, "-c", UNDER_A_CAP, tmp_path / "file"], capture_output=True, text=True)
    assert reason in result.stdout, result.stderr


def test_a_listed_file_holds_no_descriptor(tmp_path):
    (tmp_path / "a.zip").write_bytes(zipped({"a": DATA}))
    before = len(os.listdir("/dev/fd"))
    with open_contents(tmp_path / "a.zip", "a.zip") as [member]:
        with member.open() as stream:
            stream.read(10)
        assert len(os.listdir("/dev/fd")) == before


def test_a_plain_run_does_not_import_the_reader(site):
    site.feed()
    site.land("a.csv")
    imports = site.once(env=site.env | {"PYTHONPROFILEIMPORTTIME": "1"}).err
    assert "stampsync.plugin.steps" in imports
    assert "stampsync.plugin.reopening" not in imports
