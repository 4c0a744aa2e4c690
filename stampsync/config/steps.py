"""What a feed does with its files' contents: the settings as they are written, and as they are ready to run."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from stampsync.plugin import Step

Text = Annotated[str, Meta(min_length=1)]
Table = dict[str, Any]
FOR_PLUGINS = ("step",)
"""A feed's keys whose variables are filled in only when plugins are loaded."""


class ContentSettings(Struct, kw_only=True):
    members: Text | list[Text] = []
    table: Table = {}
    step: list[Table] = []


class StepSettings(Struct):
    """The keys that every step has; the rest are its plugin's."""

    type: Text
    name: Text | None = None
    when: Literal["delivered", "complete"] = "delivered"


class Contents(Struct, frozen=True):
    members: Sequence[str] = ()
    table: Mapping[str, object] = {}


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
