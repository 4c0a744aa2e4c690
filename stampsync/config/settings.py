"""The settings as they are written. `docs/settings.md` says what each means."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from stampsync.config.steps import ContentSettings, Table, Text
from stampsync.rules.calendars import Every
from stampsync.rules.names import DEFAULT_LAYOUT

Notice = Literal["delivered", "duplicate", "waiting", "rejected", "failed", "missing", "late", "step", "unusual"]
"""The events that are changes of state, which is what notifiers hear of."""


class FileSettings(Struct):
    timezone: Text | None = None
    patience: str | int | float = "10m"
    feed: list[Table] = []
    notify: list[Table] = []


class FeedSettings(ContentSettings):
    name: Text
    source: Text
    destination: Text
    formerly: Text | list[Text] = []
    source_options: Table = {}
    destination_options: Table = {}
    match: Text | Annotated[list[Text], Meta(min_length=1)] | None = None
    exclude: Text | list[Text] = []
    layout: Text = DEFAULT_LAYOUT
    same_file: Text | list[Text] | None = None
    resend: Literal["replaces", "adds"] = "replaces"
    expect: bool | Table = False
    roster: Text | None = None
    on_unusual: Literal["deliver", "reject"] = "deliver"
    min_size: str | int = 1
    max_size: str | int | None = None
    modified_after: Any = None
    modified_before: Any = None
    on_reject: Literal["leave", "quarantine", "delete"] = "leave"
    quarantine: Text = "quarantine"
    retain: str | int | float | None = None
    keep_source: bool = False
    settle: str | int | float | None = None
    marker: Text | None = None
    checksum_file: Text | None = None
    check_format: bool = True
    linger: str | int | float = "24h"
    checksum: Literal["blake3", "sha256", "md5", "xxh128"] = "blake3"
    mode: str | None = None
    requires: Text | list[Text] = []
    timezone: Text | None = None
    every: Every = "day"
    date_offset: Annotated[int, Meta(ge=-31, le=31)] = 0
    due_on: str | int | None = None
    due_after: str | int | float | None = None
    due: Any = None
    due_after_days: Annotated[int, Meta(ge=0, le=100)] = 0
    workdays: Annotated[list[str], Meta(min_length=1)] | None = None
    holidays: list[Any] = []
    expect_on: Literal["every_day", "workdays"] = "every_day"


class NotifySettings(Struct):
    """The keys that every notifier has; the rest are its plugin's."""

    type: Text
    name: Text | None = None
    on: list[Notice] = field(default_factory=lambda: ["missing", "late", "rejected", "failed", "unusual"])
