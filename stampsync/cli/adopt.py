from typing import Any

import click

from stampsync.cli import options, repairs


@click.command()
@options.dates
@click.option("--done", is_flag=True, help="The steps have had these files, so run none.")
@options.together(repairs.yes, repairs.common)
def adopt(date: str | None, to: str | None, done: bool, **rest: Any) -> None:
    """Take an archive's files into the ledger.

    It can be stopped, and goes on where it was. It also accepts that a folder is no longer a mount.

    \b
    Example:
      stampsync adopt --feed sales --done
    """
    repairs.repair("adopt", lambda plan: plan.adopt(date, to, done), **rest)
