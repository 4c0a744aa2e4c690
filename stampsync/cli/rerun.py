from typing import Any

import click

from stampsync.cli import options, repairs


@click.command()
@click.argument("step", required=False)
@options.dates
@click.option("--done", is_flag=True, help="Run nothing: this command or copy did finish with its parked files.")
@options.together(repairs.yes, repairs.common)
def rerun(step: str | None, date: str | None, to: str | None, done: bool, **rest: Any) -> None:
    """Offer some dates' files to the steps again, parked ones too.

    Rows never double. A command or a copy is repeated only if STEP names it.

    \b
    Example:
      stampsync rerun load --date 2024-01-15
    """
    repairs.repair("rerun", lambda plan: plan.rerun(step, date, to, done), **rest)
