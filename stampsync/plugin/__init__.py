"""All that a plugin may import: hooks, contracts, events and errors."""

from typing import TYPE_CHECKING

from stampsync.plugin import disk
from stampsync.plugin.buckets import Bucket, BucketStore, Damaged, Upload
from stampsync.plugin.checks import Check, Incoming
from stampsync.plugin.ciphers import Decrypter, Encrypter
from stampsync.plugin.errors import (
    Absent,
    ConfigError,
    LedgerError,
    NameTaken,
    NotReady,
    PluginError,
    StampsyncError,
    Unreachable,
    Unreadable,
    explain,
    needs_extra,
)
from stampsync.plugin.events import Event, EventName, Summary, to_json
from stampsync.plugin.hideouts import hideout_date, landed_path, new_hideout
from stampsync.plugin.hooks import Backends, Checks, Ciphers, Notifiers, Steps, hookimpl
from stampsync.plugin.notifiers import Digest, Notifier
from stampsync.plugin.payload import Payload, checksum_of
from stampsync.plugin.sending import BadPath, Place, Sender
from stampsync.plugin.settings import Settings, parse_duration, parse_size, parse_timeout
from stampsync.plugin.steps import DATE_FIELDS, FILE_FIELDS, Delivered, Done, Job, Notes, Parked, Step, Waiting
from stampsync.plugin.storage import Backend, Claim, Destination, Entry, Replies, Source, Store
from stampsync.plugin.templates import Template, tells_dates_apart
from stampsync.plugin.text import counted, printable, redact, suggest, valid_unicode
from stampsync.plugin.window import in_order

if TYPE_CHECKING:
    from stampsync.plugin.contents import Member, open_contents
else:

    def __getattr__(name: str) -> object:
        """The contents reader loads at its first use, so that a run which only moves files does not pay for it."""
        if name not in ("Member", "open_contents"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from stampsync.plugin import contents

        return getattr(contents, name)


__all__ = [
    "DATE_FIELDS",
    "FILE_FIELDS",
    "Absent",
    "Backend",
    "Backends",
    "BadPath",
    "Bucket",
    "BucketStore",
    "Check",
    "Checks",
    "Ciphers",
    "Claim",
    "ConfigError",
    "Damaged",
    "Decrypter",
    "Delivered",
    "Destination",
    "Digest",
    "Done",
    "Encrypter",
    "Entry",
    "Event",
    "EventName",
    "Incoming",
    "Job",
    "LedgerError",
    "Member",
    "NameTaken",
    "NotReady",
    "Notes",
    "Notifier",
    "Notifiers",
    "Parked",
    "Payload",
    "Place",
    "PluginError",
    "Replies",
    "Sender",
    "Settings",
    "Source",
    "StampsyncError",
    "Step",
    "Steps",
    "Store",
    "Summary",
    "Template",
    "Unreachable",
    "Unreadable",
    "Upload",
    "Waiting",
    "checksum_of",
    "counted",
    "disk",
    "explain",
    "hideout_date",
    "hookimpl",
    "in_order",
    "landed_path",
    "needs_extra",
    "new_hideout",
    "open_contents",
    "parse_duration",
    "parse_size",
    "parse_timeout",
    "printable",
    "redact",
    "suggest",
    "tells_dates_apart",
    "to_json",
    "valid_unicode",
]
