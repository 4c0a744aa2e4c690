"""An event loop whose connections send all that one turn of it wrote in one system call.

asyncssh writes twice for each packet of 32 KiB, and each of those would wake the other end.
"""

import asyncio
from typing import Any


class GatheringLoop(asyncio.SelectorEventLoop):
    async def create_connection(self, *arguments: Any, **options: Any) -> Any:
        transport, protocol = await super().create_connection(*arguments, **options)
        send = transport.write
        waiting: list[bytes] = []

        def flush() -> None:
            send(b"".join(waiting))
            waiting.clear()

        def write(data: bytes) -> None:
            if not waiting:
                self.call_soon(flush)
            waiting.append(data)

        transport.write = write  # type: ignore[method-assign, assignment]
        return transport, protocol
