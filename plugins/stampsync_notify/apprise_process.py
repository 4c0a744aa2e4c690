"""A process that makes one call to Apprise, which would otherwise stay in a watcher's memory for good.

The order comes on stdin, where other users cannot see the URL. A failure is exit code 1, with its reason on stdout.
"""

import json
import math
import signal
import sys

from apprise import Apprise, AppriseAsset


def deliver(url: str, timeout: float, notice: dict[str, str] | None) -> str | None:
    """Give the reason if it fails. With no notice, only read the URL."""
    signal.alarm(math.ceil(timeout) + 1)  # The parent may be gone by then.
    service = Apprise(asset=AppriseAsset(async_mode=False, service_timeout=0, http_redirects=False))
    if not service.add([url]):
        return "Apprise does not accept the URL; see its manual for the form"
    if notice is None or (result := service.notify(notice["text"], notice["title"], notice["kind"], "text")):
        return None
    return next((entry.message for entry in result.logs()), "Apprise gave no reason")


if __name__ == "__main__" and (reason := deliver(**json.load(sys.stdin))):
    sys.stdout.buffer.write(reason.encode(errors="replace"))
    sys.exit(1)
