"""Reading expected files off the archive's names, for deliveries that the ledger does not know."""

import datetime as dt
import re
from collections.abc import Iterable

from stampsync.catalog.scan import Scan
from stampsync.config import Feed
from stampsync.ledger import Ledger
from stampsync.plugin import Unreachable
from stampsync.rules.dates import path_date
from stampsync.rules.names import unversioned
from stampsync.rules.patterns import Pattern
from stampsync.rules.roster import Key, archive_regex

_ANY_FILE = (Pattern("*"),)


class ArchiveSearch:
    """One walk serves all dates. It passes over the folders of other dates, and of senders who are not wanted."""

    def __init__(self, ledger: Ledger, feed: Feed) -> None:
        assert feed.roster is not None
        self._ledger, self._feed, self._roster = ledger, feed, feed.roster
        self._found: dict[dt.date, set[Key]] = {}
        self._wanted: set[Key] = set()

    def want(self, date: dt.date, keys: Iterable[Key]) -> None:
        if keys := set(keys):
            self._found[date] = set()
            self._wanted |= keys

    def find(self) -> dict[dt.date, set[Key]]:
        feed, found = self._feed, self._found
        if not found or feed.destination.stat("") is None:
            return found
        patterns, last_year = feed.selection.include or _ANY_FILE, max(found).year + 1
        regexes = {day: [regex for one in patterns if (regex := archive_regex(one, feed.layout, day))] for day in found}
        names_tell_date = feed.layout.is_default or bool(feed.layout.template.fields & {"date", "stamped"})
        unwanted = {value for key in self._roster for value in key} - {value for key in self._wanted for value in key}

        def is_worth_entering(folder: str) -> bool:
            name, told = re.split("[/=]", folder)[-1], path_date(f"{folder}/", last_year)
            could_be_a_date = name.isdigit()
            return (name not in unwanted or could_be_a_date) and (told is None or told in found)

        scan = Scan(feed.destination, enter=is_worth_entering)
        for entry in scan.all():
            told = path_date(entry.path, last_year)
            for date in [told] if told else found if names_tell_date else ():
                for regex in regexes.get(date, ()):
                    if entry.size >= feed.min_size and (match := regex.fullmatch(entry.path)):
                        key = self._roster.key(match.groupdict())
                        if key in self._wanted and not self._is_another_feeds(entry.path):
                            found[date].add(key)
        for folder, reason in scan.unreadable.items():
            raise Unreachable(f"the roster cannot be checked, because {folder} cannot be read: {reason}")
        return found

    def _is_another_feeds(self, path: str) -> bool:
        """Feeds may share a destination, and one's file must not hide that the other's is missing."""
        feed = self._feed
        route = self._ledger.route(feed.name, feed.source.location, feed.destination.location)
        return any(owner != feed.name for _, owner, _ in self._ledger.files.holders(route, unversioned(path)).values())
