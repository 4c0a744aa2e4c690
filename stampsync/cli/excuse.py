from typing import Any

import click

from stampsync.cli import options, repairs


@click.command()
@click.argument("values", metavar="[VALUE]...", nargs=-1)
@options.together(options.dates, repairs.reason)
@click.option("--undo", is_flag=True, help="Expect it again.")
@options.together(repairs.yes, repairs.common)
def excuse(values: tuple[str, ...], date: str | None, to: str | None, reason: str, undo: bool, **rest: Any) -> None:
    """Say that an expected file need not come.

    Each VALUE is one that the roster has, such as a store. With none, all of the date's files are excused.

    \b
    Example:
      stampsync excuse ST008 --date 2024-01-15 --to 2024-01-19 --reason "closed for repairs"
    """
    repairs.repair("excuse", lambda plan: plan.excuse(values, date, to, reason, undo), **rest)
