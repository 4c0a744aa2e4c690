from typing import Any

import click

from stampsync.cli import options, repairs


@click.command()
@options.together(repairs.pattern, options.dates, repairs.reason)
@click.option("--as", "as_date", metavar="D", help="The date to deliver it under.")
@options.together(repairs.yes, repairs.common)
def release(
    pattern: str | None,
    run: str | None,
    date: str | None,
    to: str | None,
    reason: str,
    as_date: str | None,
    **rest: Any,
) -> None:
    """Deliver a rejected, quarantined or withdrawn file.

    It gets its own date, and is not checked. PATTERN is as for `log`.

    \b
    Example:
      stampsync release ST010 --reason "the store was shut, so the file is rightly short"
    """
    repairs.repair("release", lambda plan: plan.release(pattern, date, to, run, reason, as_date), **rest)
