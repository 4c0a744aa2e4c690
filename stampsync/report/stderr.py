"""The log, on stderr. structlog is slow to import, so a run that logs nothing never loads it."""

import sys
from functools import cache
from typing import Any

from stampsync.plugin import printable


def log(level: str, text: str, *, as_json: bool = False) -> None:
    getattr(_logger(as_json), level)(printable(text))


@cache
def _logger(as_json: bool) -> Any:
    import structlog

    return structlog.wrap_logger(
        structlog.WriteLogger(sys.stderr),
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.JSONRenderer()
            if as_json
            else structlog.processors.LogfmtRenderer(key_order=["timestamp", "level"]),
        ],
    )
