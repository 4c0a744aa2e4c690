from typing import Any

import click

from stampsync.cli import options, repairs


@click.command()
@options.together(repairs.yes, repairs.common)
def prune(**rest: Any) -> None:
    """Delete recorded files whose date is older than their feed's `retain`.

    Tables and merged files stay as they are.

    \b
    Example:
      stampsync prune --dry-run
    """
    repairs.repair("prune", lambda plan: plan.prune(), **rest)
