"""Listing the place that some dates have in an archive, and as little else as the layout allows."""

import datetime as dt
import re
from collections.abc import Callable, Collection, Iterable, Iterator

from stampsync.catalog.locations import located
from stampsync.catalog.scan import Scan
from stampsync.config import Feed
from stampsync.local import LocalStore
from stampsync.plugin import Entry
from stampsync.rules.dates import folder_date, path_date
from stampsync.rules.names import join

_NEAR_DAYS = 31
_ANY, _FOLDERS = "\ue000", "\ue001"


class _Blanks(dict[str, object]):
    def __missing__(self, field: str) -> str:
        return _FOLDERS if field == "folder" else _ANY


class _AnyTime:
    def __init__(self, date: dt.date) -> None:
        self._date = date

    def __format__(self, form: str) -> str:
        return format(self._date, re.sub("%-?[HIMSp]", _ANY, form))


class _Place:
    """The folders that the layout gives to one date's files."""

    def __init__(self, feed: Feed, date: dt.date) -> None:
        path = feed.layout.template.render(_Blanks(date=_AnyTime(date)))
        above, mark, below = path.partition(_FOLDERS)
        parts = above.split("/")[:-1]
        self.date, self._is_open = date, bool(mark)
        self._parts = [re.compile(re.escape(part).replace(_ANY, ".*"), re.DOTALL) for part in parts]
        self.top = _fixed_folders(above)
        self.below_senders_folder = _fixed_folders(below.lstrip("/")) if mark else None

    def may_hold(self, parts: list[str]) -> bool:
        fits = all(regex.fullmatch(part) for regex, part in zip(self._parts, parts, strict=False))
        return fits and (self._is_open or len(parts) <= len(self._parts))


class ArchiveWalk:
    """`others` are locations of ours that may lie inside the archive. `on_list` hears of each folder beforehand."""

    def __init__(self, feed: Feed, others: Collection[str], on_list: Callable[[str], None]) -> None:
        self._feed, self._store, self._others, self._on_list = feed, feed.destination, others, on_list
        self.unreadable: dict[str, str] = {}

    def of_dates(self, dates: Collection[dt.date], only_in: Collection[str] = ()) -> Iterator[Entry]:
        """`only_in` has folders that have appeared in those of an earlier walk."""
        places = [_Place(self._feed, date) for date in dates]
        tops = [] if only_in else sorted({place.top for place in places})
        named = {*dates, *(date - self._feed.calendar.date_offset for date in dates)}

        def enter(folder: str) -> bool:
            parts = folder.split("/")
            fitting = [place for place in places if place.may_hold(parts)]
            told = path_date(f"{folder}/", dt.MAXYEAR)
            if not fitting or told is None or told in named or fitting[0].below_senders_folder is None:
                return bool(fitting)
            if folder_date(folder):
                return False
            # A sender's folder for one day may hold a file of a day near it.
            near = {place.below_senders_folder for place in fitting if abs(place.date - told).days <= _NEAR_DAYS}
            tops.extend(join(folder, below) for below in near if below)
            return "" in near

        tops.extend([folder for folder in only_in if self._is_not_ours(folder) and enter(folder)])
        wanted = {f"date={date}" for date in dates}
        return self._walk(tops, enter, lambda name: name in wanted or not _DATE_FOLDER.fullmatch(name))

    def everything(self, enter: Callable[[str], bool] = lambda folder: True) -> Iterator[Entry]:
        return self._walk([""], enter, lambda name: True)

    def _walk(
        self, tops: Iterable[str], enter: Callable[[str], bool], wanted: Callable[[str], bool]
    ) -> Iterator[Entry]:
        store = self._store

        def list_folder(folder: str) -> Iterable[Entry]:
            self._on_list(folder)
            # Each sender's folder has years of date folders, and a look at each would cost more than all the rest.
            return store.list(folder, wanted) if type(store) is LocalStore else store.list(folder)

        scan = Scan(store, lambda folder: self._is_not_ours(folder) and enter(folder), list_folder)
        for top in tops:
            yield from (entry for entry in scan.under(top) if entry.kind == "file")
        self.unreadable = scan.unreadable

    def _is_not_ours(self, folder: str) -> bool:
        return located(self._store, folder) not in self._others


_DATE_FOLDER = re.compile(r"date=\d{4}-\d\d-\d\d")


def _fixed_folders(path: str) -> str:
    return re.split(f"[{_ANY}{_FOLDERS}]", path)[0].rpartition("/")[0]
