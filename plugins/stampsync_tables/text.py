"""A member of a file as a stream of UTF-8, and the places in it that errors name."""

import codecs
import contextlib
import itertools
import re
from collections.abc import Callable, Generator, Iterator
from typing import IO

from stampsync.plugin import StampsyncError, Unreadable, printable

READ_UNASKED = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
LINE_SHOWN = 120

Opener = Callable[[], contextlib.AbstractContextManager[IO[bytes]]]


class Malformed(StampsyncError):
    """This file cannot be used as it is, so trying again would not help.

    The place is `lines` lines on from `offset` bytes into the text. Lines are only counted for the message.
    """

    def __init__(self, problem: str, offset: int | None = None, lines: int = 0) -> None:
        super().__init__(problem)
        self.offset, self.lines = offset, lines


class Undecodable(Malformed):
    """It brings its own line, which is no part of the text."""

    def __init__(self, problem: str, offset: int, before: str, after: str) -> None:
        super().__init__(problem, offset, line_ends(before.encode(errors="replace")))
        self.line = re.split("[\r\n]", before)[-1][-LINE_SHOWN // 2 :] + after


class TextFile:
    def __init__(self, opener: Opener, encoding: str | None, marks: str = "") -> None:
        """`marks` part the fields, and so are no letters of a word."""
        self._open, self.encoding, self._guessed, self._marks = opener, encoding, encoding is None, marks

    def chunks(self, size: int) -> Iterator[bytes]:
        """The text from its start, without a byte-order mark or a closing Ctrl-Z."""
        held = b""
        for chunk in filter(None, self._decoded(size)):
            if held:
                yield held
            if not (held := chunk if b"\x1a" in chunk[-8:] else b""):
                yield chunk
        if held:
            kept = held.rstrip(b"\r\n\x1a")
            yield kept + held[len(kept) :].replace(b"\x1a", b"")

    def explain(self, error: Malformed) -> str:
        """The problem, with the number and the text of its line."""
        if error.offset is None:
            return str(error)
        lines, left, last, ahead = 0, error.offset, b"", b""
        with contextlib.suppress(Malformed), contextlib.closing(self._decoded(1 << 14)) as chunks:
            for chunk in filter(None, chunks):
                passed, left = chunk[:left], max(0, left - len(chunk))
                lines, last = lines + line_ends(last + passed) - line_ends(last), passed[-1:] or last
                ahead += chunk[len(passed) :]
                if line_ends(ahead) > error.lines:
                    break
        found = b"".join(ahead.splitlines()[error.lines : error.lines + 1]).decode(errors="replace")
        text = re.split("[\r\n]", error.line if isinstance(error, Undecodable) else found)[0]
        shown = printable(text[:LINE_SHOWN]) + "..." * (len(text) > LINE_SHOWN)
        return f"line {1 + lines + error.lines}: {error}" + (f". The line is: {shown}" if shown else "")

    def _decoded(self, size: int) -> Generator[bytes, None, None]:
        decoder, offset = None, 0
        for raw in self.raw(size):
            # ASCII reads the same in UTF-8 and Windows-1252, and so says nothing about the bytes after it.
            if self._guessed and self.encoding in (None, "cp1252") and raw.isascii() and b"\0" not in raw:
                chunk = raw
            else:
                self.encoding = self.encoding or self._detect(raw, offset)
                decoder = decoder or codecs.getincrementaldecoder(self.encoding)()
                chunk = self._recode(decoder, raw, offset)
            # A file that was saved twice can have two byte-order marks, and one would be part of the first name.
            chunk = chunk if offset else chunk.removeprefix(codecs.BOM_UTF8).removeprefix(codecs.BOM_UTF8)
            offset += len(chunk)
            yield chunk

    def raw(self, size: int) -> Iterator[bytes]:
        """The bytes, and then one empty chunk, which tells a decoder that no more will come."""
        try:
            with self._open() as stream:
                while raw := stream.read(size):
                    yield raw + stream.readline(size)  # half a character would mislead the detector
        except Unreadable as error:
            raise Malformed(str(error)) from None
        yield b""

    def _detect(self, raw: bytes, offset: int) -> str:
        if b"\0" not in raw and _is_utf8(raw):
            return "utf-8"
        import chardet

        answer = chardet.detect(raw, include_encodings=READ_UNASKED, max_bytes=len(raw))["encoding"]
        if answer and answer.lower().startswith("utf"):
            return answer
        if answer is None and b"\0" in raw:
            raise Malformed("this is not a text file; save it as CSV or xlsx, or if it is one, set `encoding`")
        # Nearly any bytes pass for Windows-1252. Code pages only differ in words with accents, so ask about those.
        chunks = itertools.islice((chunk for chunk in self.raw(1 << 20) if not chunk.isascii()), 4)
        words = [word for chunk in chunks for word in self._words(chunk)]
        if 2 * sum(map(_is_utf8, words)) < len(words):  # otherwise it is damaged UTF-8, which decoding reports
            sample = b" ".join(words)
            guess = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True)
            likely = codecs.lookup(guess["encoding"] or "cp1252").name
            if sample.decode(likely, "replace") != sample.decode("cp1252", "replace"):
                problem = f'this is not UTF-8 or Windows-1252; if the line reads well, set `encoding` to "{likely}"'
                raise _undecodable(problem, offset, raw, likely)
        return "cp1252"

    def _words(self, raw: bytes) -> list[bytes]:
        between = bytes(byte for byte in range(128) if not chr(byte).isalpha()) + self._marks.encode("cp1252", "ignore")
        words = raw.translate(bytes.maketrans(between, b" " * len(between))).split()
        return [word for word in dict.fromkeys(itertools.filterfalse(bytes.isascii, words)) if len(word) > 1]

    def _recode(self, decoder: codecs.IncrementalDecoder, raw: bytes, offset: int) -> bytes:
        if self.encoding == "utf-8" and not decoder.getstate()[0] and _is_utf8(raw):
            return raw
        # UTF-8 with one damaged byte is valid Windows-1252, in which all its accents would come out garbled.
        doubted = self._guessed and self.encoding == "cp1252" and not raw.decode(errors="ignore").isascii()
        if doubted and any(map(_is_utf8, self._words(raw))):
            problem = "this mixes UTF-8 with another encoding; save it again, or set `encoding`"
            raise _undecodable(problem, offset, raw, "utf-8")
        try:
            return decoder.decode(raw, final=not raw).encode()
        except UnicodeError as error:
            problem = f"this is not {self.encoding} text; if the file has another encoding, set `encoding`"
            if not isinstance(error, UnicodeDecodeError):
                raise Malformed(problem) from None
            codec = self.encoding if error.encoding == "charmap" else error.encoding
            parts = error.object[: error.start], error.object[error.start :]
            raise Undecodable(problem, offset, *(part.decode(codec or "ascii", "replace") for part in parts)) from None


def line_ends(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


def _is_utf8(raw: bytes) -> bool:
    if len(raw) < 1 << 16:
        return raw.decode(errors="ignore").encode() == raw
    from stampsync_tables.writing import as_one_value

    try:
        as_one_value(raw).cast("string")  # unlike `decode`, this lets the other threads run
    except ValueError:
        return False
    return True


def _undecodable(problem: str, offset: int, raw: bytes, shown_as: str) -> Undecodable:
    """Point at the first line that is not UTF-8."""
    lines = raw.splitlines(keepends=True)
    at = next((at for at, line in enumerate(lines) if not _is_utf8(line)), 0)
    return Undecodable(problem, offset, b"".join(lines[:at]).decode(), lines[at].decode(shown_as, "replace"))
