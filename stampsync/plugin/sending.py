"""Writing a step's output to any store."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from stampsync.plugin.errors import ConfigError, StampsyncError
from stampsync.plugin.settings import Settings
from stampsync.plugin.storage import Entry
from stampsync.plugin.templates import Template
from stampsync.plugin.text import printable


class Sender(ABC):
    """Writes to one store by the transfer that delivers a feed's files: staged, verified, flushed and then named."""

    @abstractmethod
    def send(
        self,
        path: str,
        chunks: Iterator[bytes],
        size: int,
        *,
        replace: bool = False,
        mode: int | None = None,
        on_intent: Callable[[str | None], None] = lambda checksum: None,
    ) -> None:
        """Show these bytes, whole, at exactly this path. Without `replace`, raise `NameTaken` if it is in use.

        `on_intent` hears their checksum just before they can be seen, and then None if they surely never were.
        """

    @abstractmethod
    def remove(self, entry: Entry) -> None:
        """Remove this version of a file, or raise `NotReady`."""


class BadPath(StampsyncError):
    """A sender's name would lead outside the place."""


class Place:
    """A step's `to`: a path or URL with fields. Its store is the folder above the first field."""

    def __init__(self, to: str, options: Mapping[str, Any], settings: Settings, fields: Collection[str]) -> None:
        root, slash, _ = to.partition("{")[0].rpartition("/")
        if "://" in to and not re.match(r"[^/]*://.", root + slash * to.startswith("file:///")):
            raise ConfigError("to: a URL needs a server with no field in it, and then a path")
        self.template = Template(to[len(root + slash) :], fields)
        if {".", ".."}.intersection(self.template.text.split("/")) or not self.template.text:
            raise ConfigError("to: it must end in a file's name, and have no . or .. after its first field")
        self.store = settings.open_store(root + slash or ".", options)

    def path(self, values: Mapping[str, object]) -> str:
        """Fill in the fields, to give a path in the store."""
        path = self.template.render(values)
        if not path.rpartition("/")[2] or "\0" in path or {".", ".."}.intersection(re.split(r"[/\\]", path)):
            raise BadPath(f"'{printable(path)}' is not the name of a file inside `to`")
        return "/".join(filter(None, path.split("/")))

    def location(self, path: str) -> str:
        return f"{self.store.location.rstrip('/')}/{path}"
