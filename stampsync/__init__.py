"""Empty a landing folder into a dated archive, and say which expected files did not come."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stampsync.api import (
        ConfigError,
        Event,
        LedgerError,
        StampsyncError,
        Summary,
        adopt,
        excuse,
        log,
        once,
        prune,
        redate,
        release,
        rerun,
        status,
        wait,
        withdraw,
    )

__all__ = [
    "ConfigError",
    "Event",
    "LedgerError",
    "StampsyncError",
    "Summary",
    "adopt",
    "excuse",
    "log",
    "once",
    "prune",
    "redate",
    "release",
    "rerun",
    "status",
    "wait",
    "withdraw",
]


def __getattr__(name: str) -> object:
    """Import the API on first use: workers and plugins import this package too, and need none of it."""
    if name not in __all__:
        raise AttributeError(f"module 'stampsync' has no attribute '{name}'")
    from stampsync import api

    return getattr(api, name)
