import gc
import os
import sys
from pathlib import Path
from typing import Any

import click

from stampsync.cli import options
from stampsync.config import Choice
from stampsync.plugin import ConfigError, parse_timeout
from stampsync.query.context import Query
from stampsync.query.status import gather
from stampsync.report.status import StatusText, status_as_json
from stampsync.report.text import nearby, write
from stampsync.rules.dates import LONGEST_RANGE


@click.command()
@options.places
@options.dates
@click.option("--days", metavar="N", type=click.IntRange(1, LONGEST_RANGE), help="Show the last N days. Default: 14.")
@click.option("--html", metavar="FILE", type=click.Path(dir_okay=False, path_type=Path), help="Write it as a page.")
@click.option("--timeout", metavar="DURATION", default="5s", help="How long to wait for folders. Default: 5s.")
@click.option(
    "--strict", is_flag=True, help="Exit with 3 if a file or a step's work is lacking, 1 if a feed is unreachable."
)
@options.together(options.config, options.as_json)
@click.option("-v", "--verbose", is_flag=True, help="Show every feed and row, not only the worst.")
def status(
    date: str | None,
    to: str | None,
    days: int | None,
    html: Path | None,
    timeout: str,
    strict: bool,
    as_json: bool,
    verbose: bool,
    **choice: Any,
) -> None:
    """Show what came, what is late, and what is stuck.

    \b
    Examples:
      stampsync status
      stampsync status --feed sales --date yesterday --strict
      stampsync status --days 90 --html status.html
    """
    if days and date:
        raise ConfigError("give --days or --date, not both")
    seconds = parse_timeout(timeout, "--timeout")
    gc.freeze()
    chosen = Choice(**choice)
    with Query(chosen) as query:
        statuses = gather(query, query.dates(date, to), days, seconds)
        if html:
            from stampsync.report.page import save_page

            save_page(html, query, statuses, chosen)
    if as_json:
        write(status_as_json(statuses))
    elif html:
        write([f"Wrote {nearby(str(html))}"])
    else:
        colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        write(StatusText(chosen, verbose=verbose, colour=colour).lines(statuses))
    if strict and any(one.kind == "unreachable" for feed in statuses for one in feed.stuck):
        sys.exit(1)
    if strict and any(feed.has_gaps for feed in statuses):
        sys.exit(3)
