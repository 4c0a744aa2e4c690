"""A bound on the whole of a call. A socket's timeout begins again with each byte that trickles in."""

import queue
import threading
from collections.abc import Callable

from stampsync.plugin import Unreachable


def call_within(seconds: float, who: str, action: Callable[[], None]) -> None:
    """A call that overruns is left to its socket's timeout, on a thread that does not hold up the exit."""
    outcome: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def call() -> None:
        try:
            action()
            outcome.put(None)
        except Exception as error:
            outcome.put(error)

    threading.Thread(target=call, name="stampsync-notice", daemon=True).start()
    try:
        if error := outcome.get(timeout=seconds):
            raise error
    except queue.Empty:
        raise Unreachable(f"{who} did not answer within {seconds:g} s") from None
