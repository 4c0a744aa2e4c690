"""Two savings on each packet, without which asyncssh's one thread is the limit of every transfer."""

import asyncio
from collections.abc import Callable
from typing import Any

from asyncssh import SSHClientConnection
from asyncssh.constants import MSG_IGNORE

_ENOUGH_BYTES = 1 << 17


def drop_decoys(connection: SSHClientConnection) -> None:
    """asyncssh puts an empty packet before each real one. Only CBC ciphers gain by it, and OpenSSH sends none."""
    send = getattr(connection, "_send_packet", None)
    if send and "cbc" not in connection.get_extra_info("send_cipher"):
        vars(connection)["_send_packet"] = lambda kind, *rest, **named: kind == MSG_IGNORE or send(kind, *rest, **named)


class GatheringLoop(asyncio.SelectorEventLoop):
    """Its sockets send what one turn of the loop wrote in one system call."""

    async def create_connection(self, *arguments: Any, **options: Any) -> Any:
        transport: Any
        transport, protocol = await super().create_connection(*arguments, **options)
        transport.write = _Gatherer(self, transport.write).write
        return transport, protocol


class _Gatherer:
    def __init__(self, loop: asyncio.AbstractEventLoop, send: Callable[[bytes], None]) -> None:
        self._loop, self._send = loop, send
        self._pieces: list[bytes] = []
        self._size = 0

    def write(self, data: bytes) -> None:
        if not self._pieces:
            self._loop.call_soon(self._flush)
        self._pieces.append(data)
        self._size += len(data)
        if self._size >= _ENOUGH_BYTES:  # The server can start on these while the rest is encrypted.
            self._flush()

    def _flush(self) -> None:
        pieces, self._pieces, self._size = self._pieces, [], 0
        self._send(b"".join(pieces))
