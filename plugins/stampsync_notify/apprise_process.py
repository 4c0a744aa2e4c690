"""A process that makes one call to Apprise, which would otherwise stay in a watcher's memory for good.

The order comes on stdin, where other users cannot see the URL. A failure is exit code 1, with its reason on stdout.
"""

import json
import math
import signal
import sys

from apprise import Apprise, AppriseAsset

_FOR_MARKUP = 20
_MORE = "\n... see `stampsync status`"


def shortened(text: str, room: int) -> str:
    return text if len(text) <= room else text[: max(room - len(_MORE), 0)] + _MORE


def deliver(url: str, timeout: float, notice: dict[str, str] | None) -> str | None:
    """Give the reason if it fails. With no notice, only read the URL."""
    signal.alarm(math.ceil(timeout) + 1)  # The parent may be gone by then.
    service = Apprise(asset=AppriseAsset(async_mode=False, service_timeout=0, http_redirects=False))
    if not service.add([url]):
        return "Apprise does not accept the URL; see its manual for the form"
    if notice is None:
        return None
    # Apprise would send a text that the service refuses for its length, and so would every later try.
    room = min(server.body_maxlen for server in service) - len(notice["title"]) - _FOR_MARKUP
    if result := service.notify(shortened(notice["text"], room), notice["title"], notice["kind"], "text"):
        return None
    return next((entry.message for entry in result.logs()), "Apprise gave no reason")


if __name__ == "__main__" and (reason := deliver(**json.load(sys.stdin))):
    sys.stdout.buffer.write(reason.encode(errors="replace"))
    sys.exit(1)
