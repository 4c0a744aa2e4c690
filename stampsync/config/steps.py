"""What a feed does with its files' contents: the settings as they are written, and as they are ready to run."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from stampsync.local.lock import short_id
from stampsync.plugin import Check, Decrypter, Step

Text = Annotated[str, Meta(min_length=1)]
Table = dict[str, Any]
FOR_PLUGINS = ("step", "check", "decrypt")
"""A feed's keys whose variables are filled in only when plugins are loaded."""


class ContentSettings(Struct, kw_only=True):
    members: Text | list[Text] = []
    table: Table = {}
    decrypt: Table | None = None
    check: list[Table] = []
    step: list[Table] = []


class StepSettings(Struct):
    """The keys that every step has; the rest are its plugin's."""

    type: Text
    name: Text | None = None
    when: Literal["delivered", "complete"] = "delivered"
    wait_for: Text | list[Text] = []


class CheckSettings(Struct):
    """The keys that every check has; the rest are its plugin's."""

    type: Text
    name: Text | None = None


class FeedCheck(Struct, frozen=True):
    name: str
    check: Check


class Contents(Struct, frozen=True):
    members: Sequence[str] = ()
    table: Mapping[str, object] = {}
    is_encrypted: bool = False
    decrypter: Decrypter | None = None
    """A command that only reads loads neither this nor the checks."""
    checks: Sequence[FeedCheck] = ()
    checks_text: str = ""
    """The settings that bear on a verdict, as they are written."""

    @property
    def check_names(self) -> list[str]:
        return ["decrypt"] * self.is_encrypted + [one.name for one in self.checks]

    def checks_version(self) -> str:
        """It changes with the checks' settings, their programs and the keys."""
        stamps = []
        for owner in filter(None, [self.decrypter, *(one.check for one in self.checks)]):
            for path in owner.depends_on:
                with contextlib.suppress(OSError):
                    stamps.append(((found := path.stat()).st_size, found.st_mtime_ns))
        return self.checks_text and f" {short_id(f'{self.checks_text} {stamps}')}"


class FeedStep(Struct, frozen=True):
    name: str
    type: str
    key: str
    """Changes with the settings, so that a mended step gets its parked files again."""
    when_complete: bool
    step: Step
    text: str
    """Its settings as they are written."""
    output: str | None
    """Its `to`, as a full path or URL with fields."""
    wait_for: Sequence[str] = ()
