"""A file as a stream of UTF-8, however it was compressed and encoded."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from stampsync.plugin import StampsyncError

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
UTF8_SIGNS = re.compile(rb"\xef\xbb\xbf|[\xc3\xd0][\x80-\xbf]|\xe2[\x80\x82][\x80-\xbf]")


class Malformed(StampsyncError):
    """This file cannot be used as it is, so trying again would not help.

    The place is `lines` lines on from `offset` bytes into the text. Lines are only counted for the message.
    """

    def __init__(self, problem: str, offset: int | None = None, lines: int = 0) -> None:
        super().__init__(problem)
        self.offset, self.lines = offset, lines


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path, self.encoding = path, encoding

    def chunks(self, size: int) -> Iterator[bytes]:
        """The text from its start, without a byte-order mark."""
        decoder, offset = None, 0
        for raw in self._raw(size):
            # ASCII reads the same in UTF-8 and Windows-1252, and so says nothing about the bytes after it.
            if self.encoding is None and raw.isascii() and b"\0" not in raw:
                chunk = raw
            else:
                self.encoding = self.encoding or _find_encoding(raw)
                decoder = decoder or codecs.getincrementaldecoder(self.encoding)()
                chunk = self._recode(decoder, raw, offset)
            chunk = chunk if offset else chunk.removeprefix(codecs.BOM_UTF8)
            offset += len(chunk)
            yield chunk

    def explain(self, error: Malformed) -> str:
        if error.offset is None:
            return str(error)
        line, left, last = 1 + error.lines, error.offset, b""
        try:
            for chunk in self.chunks(1 << 20):
                line += _line_ends(last + chunk[:left]) - _line_ends(last)
                left, last = left - len(chunk), chunk[-1:]
                if left <= 0:
                    break
        except Malformed as earlier:
            if earlier.offset is None:
                return str(earlier)
            line, error = line + earlier.lines, earlier
        return f"line {line}: {error}"

    def _raw(self, size: int) -> Iterator[bytes]:
        """The bytes, and then one empty chunk, which tells a decoder that no more will come."""
        with self.path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file
            try:
                while raw := stream.read(size):
                    yield raw + stream.readline(size)  # half a character would mislead the detector
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise Malformed(f"the gzip file is damaged or cut off ({error})") from None
        yield b""

    def _recode(self, decoder: codecs.IncrementalDecoder, raw: bytes, offset: int) -> bytes:
        try:
            return decoder.decode(raw, final=not raw).encode()
        except UnicodeError as error:
            before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            lines = _line_ends(before.decode(getattr(error, "encoding", "ascii"), "ignore").encode())
            problem = f"this is not {self.encoding} text; if the file has another encoding, set `encoding`"
            raise Malformed(problem, offset, lines) from None


def _find_encoding(raw: bytes) -> str:
    import chardet

    encoding = chardet.detect(raw, include_encodings=ENCODINGS, max_bytes=len(raw))["encoding"]
    if encoding is None:
        raise Malformed("this is not a text file; save it as CSV, or if it is one, set `encoding`")
    # UTF-8 with one damaged byte is also valid Windows-1252, in which all its accents would come out garbled.
    if codecs.lookup(encoding).name == "cp1252" and UTF8_SIGNS.search(raw):
        raise Malformed("this mixes UTF-8 with another encoding; save it again, or set `encoding`")
    return encoding


def _line_ends(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")
