from typing import Any

import click
from msgspec.structs import replace

from stampsync.cli import options
from stampsync.config import Choice, load_config
from stampsync.ledger import Ledger
from stampsync.ledger.copying import copy_ledger
from stampsync.plugin import counted, printable


@click.group()
def ledger() -> None:
    """Copy the ledger, as a backup or to move it.

    \b
    Example:
      stampsync ledger copy backups/monday
    """


@ledger.command()
@click.argument("to", type=click.Path(readable=False))
@options.ledger
def copy(to: str, **given: Any) -> None:
    """Copy the ledger to a new folder or a postgresql:// URL.

    It works beside a watcher, and refuses a place that holds history.

    \b
    Examples:
      stampsync ledger copy backups/monday
      stampsync ledger copy postgresql://stampsync@db.example.com/ops
    """
    config = load_config(choice := Choice(**given), plugins=False)
    place = load_config(replace(choice, state=to), plugins=False).ledger
    with Ledger(config.ledger, read_only=True, patience=config.patience) as source:
        source.require_existing()
        with Ledger(place, patience=config.patience) as target:
            rows = copy_ledger(source.database, target.database)
    click.echo(
        printable(f"Copied {counted(rows, 'row')} from {source.database.location} to {target.database.location}")
    )
