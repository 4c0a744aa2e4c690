"""The names of the hidden folders that claimed files wait in. This is a stored format."""

import datetime as dt
import os
import re
import time

_HIDEOUT = re.compile(r"\.stampsync-claim-((?:19|2\d)\d\d-\d\d-\d\d)-[0-9a-f]{24}", re.ASCII)


def new_hideout(date: dt.date) -> str:
    """Name a folder for claims of one date. Names of a date sort by age, so old versions go first."""
    return f".stampsync-claim-{date}-{time.time_ns():016x}{os.urandom(4).hex()}"


def hideout_date(name: str) -> dt.date | None:
    """Give the date that a hideout's name tells, or None for any other name."""
    found = _HIDEOUT.fullmatch(name)
    try:
        return dt.date.fromisoformat(found[1]) if found else None
    except ValueError:
        return None


def landed_path(path: str) -> str:
    """Give the path that the sender used for a file, which differs if it is in a hideout."""
    if ".stampsync-claim-" not in path:
        return path
    *folders, name = path.split("/")
    return "/".join([*folders[:-1], name]) if folders and hideout_date(folders[-1]) else path
