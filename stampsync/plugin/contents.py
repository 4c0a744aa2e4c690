"""A file's contents: decompressed, and a zip's members one by one. Nothing is written to disk.

A format is known by its first bytes, whatever the file is called.
"""

import bz2
import contextlib
import copy
import fnmatch
import io
import lzma
import re
import stat
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from isal import igzip
from isal.igzip_lib import IsalError
from msgspec import Struct

from stampsync.plugin.errors import Unreadable
from stampsync.plugin.reopening import Reopening
from stampsync.plugin.text import printable

MAX_MEMBERS = 10_000
MAX_LISTING = 4 << 20
MAX_RATIO, ANY_RATIO_UP_TO = 200, 128 << 20

Opener = Callable[[], IO[bytes]]

_COMPRESSIONS: dict[str, Callable[[IO[bytes]], Any]] = {"gz": igzip.open, "bz2": bz2.BZ2File, "xz": lzma.LZMAFile}
_COMPRESSED = re.compile(rb"(?P<gz>\x1f\x8b)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\x00)")
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_DOCUMENT_PARTS = {"[Content_Types].xml", "mimetype"}
_LITTER = re.compile(r"(^|/)(\.|~\$|__macosx/|(thumbs\.db|desktop\.ini)$)", re.IGNORECASE)
_DAMAGE: Any = (OSError, EOFError, ValueError, MemoryError, zipfile.BadZipFile, zlib.error, IsalError, lzma.LZMAError)
_BOMB = f"it unpacks to over {ANY_RATIO_UP_TO >> 20} MiB and over {MAX_RATIO} times its size, which is the limit"


class Member(Struct, frozen=True):
    name: str
    """Its path in the zip, which is relative and has no `..`; or else the file's name. A `.gz` or the like is gone."""
    in_zip: bool
    open: Callable[[], contextlib.AbstractContextManager[io.BufferedReader]]
    """Gives the bytes from their start, as often as asked. Damage may only show at their end, as `Unreadable`."""


@contextlib.contextmanager
def open_contents(source: Path | Opener, name: str, members: Collection[str] = ()) -> Iterator[list[Member]]:
    """List what a file holds, in its own order. `members` are globs that choose among a zip's files.

    `source` is a path, or a function that opens the bytes afresh; that stream need not be able to seek.
    A document that is a zip inside, such as a workbook, is one member.
    """
    opener: Opener = (lambda: source.open("rb")) if isinstance(source, Path) else source
    with _Listing(opener) as file:
        start = file.read_at(0, 16)
        found = _members(file, members) if start.startswith(_ZIP) else None
        file.rest()
        yield found or [Member(_unpacked_name(name), False, partial(_open_file, opener))]


class _Listing(Reopening):
    listed = False

    def read(self, size: int = -1) -> bytes:
        # zipfile takes the whole list in one read, and makes an object ten times the size of each entry.
        if not self.listed and size > MAX_LISTING:
            raise Unreadable(f"the zip lists over {MAX_MEMBERS:,} members or {MAX_LISTING >> 20} MiB of names")
        return super().read(size)


class _Metered(io.RawIOBase):
    """Counts what is read, stops at `allowance`, and turns the libraries' errors into one."""

    def __init__(self, read: Callable[[int], bytes], allowance: Callable[[], float] = lambda: float("inf")) -> None:
        self._read, self._allowance, self.count = read, allowance, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _blaming_the_file():
            data = self._read(len(buffer))
        self.count += len(data)
        if self.count > self._allowance():
            raise Unreadable(_BOMB)
        buffer[: len(data)] = data
        return len(data)


def _members(file: _Listing, globs: Collection[str]) -> list[Member] | None:
    with _blaming_the_file():
        archive = zipfile.ZipFile(file)
    file.listed = True
    entries = archive.infolist()
    if len(entries) > MAX_MEMBERS:
        raise Unreadable(f"the zip has {len(entries):,} members, and the limit is {MAX_MEMBERS:,}")
    if sum(entry.file_size for entry in entries) > max(ANY_RATIO_UP_TO, MAX_RATIO * file.seek(0, io.SEEK_END)):
        raise Unreadable(_BOMB)
    if _DOCUMENT_PARTS.intersection(archive.namelist()):
        return None
    files = [(_relative(entry.filename), entry) for entry in entries if _is_file(entry)]
    files = [(name, entry) for name, entry in files if name and not _LITTER.search(name)]
    chosen = [(_unpacked_name(name), entry) for name, entry in files if not globs or _is_chosen(name, globs)]
    if not chosen:
        names = printable(", ".join(name for name, _ in files[:10])[:500])
        raise Unreadable(f"`members` matches none of the zip's files: {names}" if files else "the zip holds no file")
    [(name, times)] = Counter(name for name, _ in chosen).most_common(1)
    if times > 1:
        raise Unreadable(f"the zip holds '{printable(name)}' more than once")
    share = ANY_RATIO_UP_TO // len(chosen)
    return [Member(name, True, partial(_open_member, file, archive, entry, share)) for name, entry in chosen]


@contextlib.contextmanager
def _open_file(opener: Opener) -> Iterator[io.BufferedReader]:
    with opener() as stream:
        if isinstance(stream, io.BufferedReader) and stream.seekable() and not _compression(stream):
            yield stream  # spared the copies that metering makes
        else:
            packed = _Metered(stream.read)
            yield _unpacked(packed, lambda: max(ANY_RATIO_UP_TO, MAX_RATIO * packed.count))


@contextlib.contextmanager
def _open_member(
    file: Reopening, archive: zipfile.ZipFile, entry: zipfile.ZipInfo, share: int
) -> Iterator[io.BufferedReader]:
    try:
        with _blaming_the_file():
            packed = _Metered(_member_reader(archive, entry), lambda: entry.file_size)
        yield _unpacked(packed, lambda: max(share, entry.file_size, MAX_RATIO * entry.compress_size))
    finally:
        file.rest()


def _member_reader(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Callable[[int], bytes]:
    """Except for deflate, zipfile unpacks all that it has read at once, however much memory that takes."""
    if entry.flag_bits & 1:
        raise Unreadable("the zip is locked with a password")
    if entry.compress_type == zipfile.ZIP_BZIP2:
        raw = copy.copy(entry)
        raw.compress_type, raw.file_size = zipfile.ZIP_STORED, entry.compress_size
        del raw.CRC  # it is that of the unpacked bytes, which bzip2 checks by itself
        return bz2.BZ2File(archive.open(raw)).read
    stream = archive.open(entry)
    if entry.compress_type == zipfile.ZIP_LZMA:
        return lambda size: stream.read(min(size, 4096))
    return stream.read


def _unpacked(packed: _Metered, allowance: Callable[[], int]) -> io.BufferedReader:
    stream: io.BufferedReader[Any] = io.BufferedReader(packed)
    decompress = _compression(stream)
    return io.BufferedReader(_Metered(decompress(stream).read, allowance)) if decompress else stream


def _compression(stream: io.BufferedReader) -> Callable[[IO[bytes]], Any] | None:
    found = _COMPRESSED.match(stream.peek())
    return _COMPRESSIONS[str(found.lastgroup)] if found else None


@contextlib.contextmanager
def _blaming_the_file() -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise Unreadable(f"this kind of zip cannot be read ({error}); ask for plain deflate") from None
    except _DAMAGE as error:
        if getattr(error, "errno", None):  # the disk's fault; gzip and bzip2 raise theirs with no number
            raise
        raise Unreadable(f"the compressed file is damaged or cut off ({printable(str(error)[:200])})") from None


def _is_file(entry: zipfile.ZipInfo) -> bool:
    return not entry.filename.endswith(("/", "\\")) and not stat.S_ISLNK(entry.external_attr >> 16)


def _relative(name: str) -> str:
    return "/".join(part for part in re.split(r"[/\\]", name) if part not in ("", ".", ".."))


def _unpacked_name(name: str) -> str:
    return re.sub(r"(?i)(?<=[^/.])\.(gz|bz2|xz)$", "", name)


def _is_chosen(name: str, globs: Collection[str]) -> bool:
    """As in `match`, letter case is ignored, and a glob with no `/` applies at any depth."""
    name, *globs = (unicodedata.normalize("NFC", text).lower() for text in (name, *globs))
    return any(
        fnmatch.fnmatchcase(spelling if "/" in glob else spelling.rpartition("/")[2], form)
        for glob in globs
        for form in (glob, glob.replace("**/", ""))
        for spelling in (name, _unpacked_name(name))
    )
