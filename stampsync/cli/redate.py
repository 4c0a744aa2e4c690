from typing import Any

import click

from stampsync.cli import options, repairs


@click.command()
@repairs.pattern
@click.option("--date", metavar="D", required=True, help="The date that it has now.")
@click.option("--as", "as_date", metavar="D", required=True, help="The date to deliver it under.")
@options.together(repairs.reason, repairs.yes, repairs.common)
def redate(pattern: str | None, run: str | None, date: str, as_date: str, reason: str, **rest: Any) -> None:
    """Move a delivered file to another date.

    \b
    Example:
      stampsync redate prices --date 2072-01-01 --as 2027-01-01 --reason "a typing slip"
    """
    repairs.repair("redate", lambda plan: plan.redate(pattern, date, run, reason, as_date), **rest)
