from typing import Any

import click

from stampsync.cli import options, repairs


@click.command()
@options.together(repairs.pattern, options.dates, repairs.reason, repairs.yes, repairs.common)
def withdraw(pattern: str | None, run: str | None, date: str | None, to: str | None, reason: str, **rest: Any) -> None:
    """Take a delivered file back, into quarantine.

    The version before it is current again. Merges, tables and the roster follow. PATTERN is as for `log`.

    \b
    Example:
      stampsync withdraw ST006 --date 2024-01-15 --reason "test data"
    """
    repairs.repair("withdraw", lambda plan: plan.withdraw(pattern, date, to, run, reason), **rest)
