"""Which rows tell of a file. Places may lie inside each other, so one file can have a path in several."""

from collections.abc import Collection, Iterator

from stampsync.catalog.locations import prefix_of
from stampsync.ledger import Ledger
from stampsync.ledger.arrivals import Recorded
from stampsync.ledger.routes import Route
from stampsync.plugin import Store
from stampsync.rules.names import unversioned


def rows_at(ledger: Ledger, store: Store, paths: Collection[str]) -> Iterator[tuple[str, Recorded, Route]]:
    """Yield each path with each row that any feed has for it."""
    here, places = prefix_of(store), dict[str, dict[int, Route]]()
    for route in ledger.routes.all():
        if (there := route.located("")).startswith(here) or here.startswith(there):
            places.setdefault(there, {})[route.id] = route
    for there, routes in places.items():
        theirs = {(here + path).removeprefix(there): path for path in paths if (here + path).startswith(there)}
        rows = ledger.files.named(routes, [name for path in theirs for name in unversioned(path)])
        yield from ((theirs[row.path], row, routes[row.route]) for row in rows if row.path in theirs)
