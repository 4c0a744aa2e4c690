"""Finding a file that two feeds would both take, which a run refuses to move."""

import contextlib
import datetime as dt
import itertools
import re
from collections.abc import Iterator

from stampsync.catalog.scan import Scan
from stampsync.config import Feed
from stampsync.plugin import StampsyncError, landed_path
from stampsync.plugin.templates import template_parts
from stampsync.rules.selection import Selection

_MOST_LISTED = 5000
_SOME_TIME = dt.datetime(2024, 1, 15, 10, 20, 30, tzinfo=dt.UTC)


def check_no_file_is_shared(feed: Feed) -> None:
    for path in itertools.chain(_present(feed), _made_up(feed)):
        for rival in feed.rivals:
            if rival.wants(path) and feed.selection.match(path):
                raise StampsyncError(
                    f"feed '{rival.name}' also matches {path}, and neither would move such a file; "
                    "narrow `match` or `exclude` in one of them"
                )


def _present(feed: Feed) -> Iterator[str]:
    with contextlib.suppress(StampsyncError):  # The check of the source says so.
        yield from (landed_path(entry.path) for entry in itertools.islice(Scan(feed.source).all(), _MOST_LISTED))


def _made_up(feed: Feed) -> Iterator[str]:
    """Make paths from each feed's patterns, and from one's set into the other's, as `sales_*` is into `*.csv`."""
    ours = _globs(feed.selection)
    for rival in feed.rivals:
        for one, other in itertools.product(ours, _globs(rival.selection)):
            for outer, inner in ((one, other), (other, one)):
                head, *rest = outer.split("*")
                name = inner.rpartition("/")[2].replace("*", "x")
                paths = [outer.replace("*", "x"), head + name + "x".join(rest), outer.replace("*", name)]
                for path in paths:
                    yield from (path, rival.below + path, path.removeprefix(rival.above))


def _globs(selection: Selection) -> list[str]:
    """Give each pattern with a date filled in, and `*` for each other part that varies."""
    globs = []
    for pattern in selection.include:
        glob = ""
        for literal, field, form in template_parts(pattern.text.removeprefix("./").lstrip("/")):
            glob += literal + (_SOME_TIME.strftime(form or "%Y-%m-%d") if field == "date" else "*" if field else "")
        globs.append(re.sub(r"\*+", "*", glob.replace("**/", "").replace("?", "x")))
    return globs or ["*"]
