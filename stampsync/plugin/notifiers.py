"""The notifier contract."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from msgspec import Struct

from stampsync.plugin.events import Event


class Digest(Struct, frozen=True):
    """What has changed for one feed since the last digest."""

    feed: str
    title: str
    text: str
    """Plain text, a line for each event, cut short for people."""
    events: Sequence[Event]


class Notifier(ABC):
    @abstractmethod
    def send(self, digest: Digest) -> None:
        """Deliver the digest within a bounded time, or raise: it is then kept and offered again."""

    def check(self) -> None:
        """Raise if the notifier could not send now. Send nothing."""

    def parts(self) -> Sequence["Notifier"]:
        """Give a notifier for each receiver, so that one that is down does not make the others hear it all again."""
        return [self]
