from typing import Any

import click

from stampsync.cli import options
from stampsync.config import Choice
from stampsync.query.context import Query
from stampsync.query.verify import verify_all
from stampsync.report.verify import VerifyReport


@click.command()
@options.together(options.dates, options.config, options.workers, options.output)
def verify(date: str | None, to: str | None, as_json: bool, verbose: bool, quiet: bool, **choice: Any) -> None:
    """Re-read the archive, and compare it with the ledger.

    It exits with 1 if a file is changed, absent or cannot be read. Unrecorded files are listed, and are not damage.

    \b
    Examples:
      stampsync verify
      stampsync verify --feed sales --date 2024-01-01 --to 2024-03-31
    """
    report = VerifyReport(as_json=as_json, verbose=verbose, quiet=quiet)
    with Query(Choice(**choice)) as query:
        dates = query.dates(date, to)
        query.ledger.require_existing()
        query.follow_moved_archives()
        is_intact = report.tell(verify_all(query, dates, report))
    options.end(not is_intact, at_once=not is_intact)
