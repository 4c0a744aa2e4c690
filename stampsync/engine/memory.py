"""What a feed carries from one pass to the next."""

from stampsync.config import Feed
from stampsync.engine.settling import Settling
from stampsync.engine.sidecars import Verdicts


class Memory:
    def __init__(self, feed: Feed) -> None:
        self.settling = Settling(feed.settle)
        self.verdicts: Verdicts = {}
        self.look_again: dict[str, float] = {}
        """For a watcher to take: files that were left waiting, and in how many seconds they may be ready."""
        self.failed: set[str] = set()
        """For a watcher to take: files that failed."""
        self.has_claims = False
        """A claim may have been left behind. Only a full pass finds it."""
        self.roster_postponed = False
        """The last full pass left the deadlines for when its fresh files have settled."""
