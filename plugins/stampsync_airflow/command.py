"""The command line that a task runs.

A process of its own keeps stampsync's threads, signal handlers and file limits out of Airflow's, and can be stopped
while it is stuck on a share.
"""

import os
import re
import sys

DONE, WRONG_USAGE, INCOMPLETE = 0, 2, 3


def command_line(command: str, config: str, state: str | None, feed: str, date: str) -> list[str]:
    where = [f"--config={config}", f"--feed={feed}", f"--date={date}", *([] if state is None else [f"--state={state}"])]
    # Without -P, a folder named stampsync in the working folder would be imported instead.
    return [sys.executable, "-P", "-m", "stampsync", command, *where]


def checked_state(state: str | os.PathLike[str] | None) -> str | None:
    """Airflow stores a task's arguments, and shows them to anyone who may see the Dag."""
    if state is None:
        return None
    if re.search(r"://([^@]*:.*@|.*[?&]password=)", text := os.fspath(state)):
        raise ValueError("state: leave the password out; set $PGPASSWORD or $STAMPSYNC_STATE on the workers")
    return text
