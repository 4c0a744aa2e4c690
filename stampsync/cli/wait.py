import sys
import threading
from typing import Any

import click

from stampsync.cli import options
from stampsync.config import Choice
from stampsync.config.values import within
from stampsync.plugin import ConfigError, parse_duration, printable
from stampsync.query.wait import wait_until_complete


@click.command()
@options.dates
@click.option(
    "--timeout", metavar="DURATION", default="1h", help="How long to wait; with 0 it looks once. Default: 1h."
)
@options.config
def wait(date: str | None, to: str | None, timeout: str, **choice: Any) -> None:
    """Wait until a date is complete and its steps are done.

    It moves nothing itself. It exits with 0, or with 3 when time is up.

    \b
    Example:
      stampsync wait --feed sales --date yesterday --timeout 2h && dbt run
    """
    if date is None:
        raise ConfigError("it needs --date")
    with within("--timeout"):
        seconds = parse_duration(timeout)
    lacking = wait_until_complete(Choice(**choice), date, to, seconds, options.stop_on_signals(threading.Event()))
    click.echo("\n".join(map(printable, lacking)) or "complete")
    sys.exit(3 if lacking else 0)
