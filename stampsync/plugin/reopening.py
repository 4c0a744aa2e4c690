"""Random access to a stream that can be opened again, even if it can only be read from its start."""

import io
import threading
from collections.abc import Callable
from typing import IO, Any

_PIECE = 1 << 20
_KEPT = 4 << 20
"""A zip is listed by stepping back from its end. With this much in memory, that costs no second pass."""


class Reopening(io.RawIOBase):
    def __init__(self, opener: Callable[[], IO[bytes]]) -> None:
        self._opener, self._lock = opener, threading.Lock()
        self._stream: IO[bytes] | None = None
        self._position = 0
        self._recent, self._reached = bytearray(), 0
        """Of a stream that cannot seek: the last bytes read, and where they end."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        start = self._size() if whence == io.SEEK_END else self._position if whence == io.SEEK_CUR else 0
        if start + offset < 0:
            raise OSError("seek before the start")
        self._position = start + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self.read_at(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def read_at(self, position: int, size: int) -> bytes:
        with self._lock:
            stream = self._opened()
            if stream.seekable():
                stream.seek(position)
                return stream.read(size)
            if position < self._reached - len(self._recent):
                self._drop()
            self._advance(position + size, keep=max(size, _KEPT))
            start = position - (self._reached - len(self._recent))
            return bytes(self._recent[start : start + size])

    def rest(self) -> None:
        """Give up the descriptor until the next read, where that is cheap: a step may hold thousands of files."""
        with self._lock:
            if self._stream and self._stream.seekable():
                self._drop()

    def close(self) -> None:
        self._drop()
        super().close()

    def _size(self) -> int:
        with self._lock:
            if self._opened().seekable():
                return self._opened().seek(0, io.SEEK_END)
            self._advance(1 << 63, keep=_KEPT)
            return self._reached

    def _advance(self, end: int, keep: int) -> None:
        while self._reached < end and (piece := self._opened().read(min(_PIECE, end - self._reached))):
            self._recent += piece
            self._reached += len(piece)
            del self._recent[:-keep]

    def _opened(self) -> IO[bytes]:
        self._stream = self._stream or self._opener()
        return self._stream

    def _drop(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream, self._recent, self._reached = None, bytearray(), 0
