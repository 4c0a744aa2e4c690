"""Formats that can prove that they are whole. Each check sees a file's bytes once, as they are being copied."""

import collections
import itertools
import struct
from collections.abc import Callable, Iterable, Iterator

from stampsync.engine.move.moves import Rejected

_TAIL = 1 << 17
"""A zip's comment has up to 64 KiB, and padding may follow it."""
_INFLATED_AT_ONCE = 1 << 20
_GZIP = b"\x1f\x8b"
Check = Callable[[Iterable[bytes]], Iterator[bytes]]


def can_check(name: str) -> bool:
    return name.lower().endswith(_EXTENSIONS)


def checked(name: str, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Pass the bytes on, and raise `Rejected` if they are cut off. A file whose name misleads is not checked."""
    beginnings, check = _BY_EXTENSION[name[name.rfind(".") :].lower()]
    head = b""
    while len(head) < 4 and (chunk := next(chunks, None)) is not None:
        head += chunk
    whole = itertools.chain([head], chunks)
    yield from check(whole) if head and any(one.startswith(head[: len(one)]) for one in beginnings) else whole


def _gzip(chunks: Iterable[bytes]) -> Iterator[bytes]:
    from isal import isal_zlib

    member, rest = isal_zlib.decompressobj(31), b""
    for chunk in chunks:
        yield chunk
        # What follows the last member is padding or junk, which gzip passes over too.
        rest = rest + chunk if rest[:2] == _GZIP[: len(rest)] or not member.eof else rest[:2]
        while rest and (not member.eof or rest.startswith(_GZIP)):
            member = isal_zlib.decompressobj(31) if member.eof else member
            try:
                while len(member.decompress(rest, _INFLATED_AT_ONCE)) == _INFLATED_AT_ONCE and not member.eof:
                    rest = member.unconsumed_tail
            except isal_zlib.error as error:  # type: ignore[misc]
                raise Rejected(f"it is a damaged gzip file ({error})") from None
            rest = member.unused_data if member.eof else b""
    if not member.eof or rest == _GZIP[:1]:
        raise _cut_off("gzip")


def _by_tail(kind: str, is_whole: Callable[[bytes, int], bool]) -> Check:
    def check(chunks: Iterable[bytes]) -> Iterator[bytes]:
        last: collections.deque[bytes] = collections.deque()
        size = kept = 0
        for chunk in chunks:
            yield chunk
            last.append(chunk)
            size, kept = size + len(chunk), kept + len(chunk)
            while kept - len(last[0]) >= _TAIL:
                kept -= len(last.popleft())
        if not is_whole(b"".join(last), size - kept):
            raise _cut_off(kind)

    return check


def _zip_is_whole(tail: bytes, offset: int) -> bool:
    """The end record must say where it is itself, or it could be that of a zip inside this one."""
    at = len(tail)
    while (at := tail.rfind(b"PK\x05\x06", 0, at)) >= 0:
        if at + 22 <= len(tail):
            length, start, comment = struct.unpack_from("<IIH", tail, at + 12)
            is_here = start + length == offset + at
            if at >= 20 and tail.startswith(b"PK\x06\x07", at - 20):  # zip64
                record = struct.unpack_from("<Q", tail, at - 12)[0] - offset
                is_here = is_here or (record >= 0 and tail.startswith(b"PK\x06\x06", record))
            if is_here and at + 22 + comment <= len(tail):
                return True
    return False


def _parquet_is_whole(tail: bytes, offset: int) -> bool:
    return tail.endswith(_PARQUET) and int.from_bytes(tail[-8:-4], "little") + 12 <= offset + len(tail)


def _cut_off(kind: str) -> Rejected:
    return Rejected(f"it is a {kind} file that is cut off; its upload may have been dropped")


_PARQUET = (b"PAR1", b"PARE")
_BY_EXTENSION: dict[str, tuple[tuple[bytes, ...], Check]] = {
    **dict.fromkeys((".gz", ".gzip", ".tgz"), ((_GZIP,), _gzip)),
    **dict.fromkeys(
        (".zip", ".xlsx", ".xlsm", ".xlsb", ".ods", ".docx"), ((b"PK\x03\x04",), _by_tail("zip", _zip_is_whole))
    ),
    **dict.fromkeys((".parquet", ".pq"), (_PARQUET, _by_tail("Parquet", _parquet_is_whole))),
}
_EXTENSIONS = tuple(_BY_EXTENSION)
