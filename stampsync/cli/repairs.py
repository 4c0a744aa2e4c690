"""What the commands that put things right share."""

import sys
import threading
from collections.abc import Callable
from typing import Any

import click

from stampsync.cli import options
from stampsync.config import Choice
from stampsync.plugin import ConfigError, StampsyncError, counted
from stampsync.repair.commands import Repairs, open_repairs
from stampsync.repair.plans import Plan
from stampsync.report.repairs import RepairReport

common = options.together(
    click.option("--dry-run", is_flag=True, help="Show what it would do, and change nothing."),
    options.config,
    options.output,
)
pattern = options.together(
    click.argument("pattern", required=False),
    click.option("--run", metavar="ID", help="Only files that this run recorded."),
)
reason = click.option("--reason", metavar="TEXT", required=True, help="Why; it is kept in the log.")
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask. It is needed where there is no terminal.")


def repair(
    command: str,
    make_plans: Callable[[Repairs], list[Plan]],
    *,
    dry_run: bool,
    as_json: bool,
    verbose: bool,
    quiet: bool,
    yes: bool = False,
    **given: Any,
) -> None:
    choice, report = Choice(**given), RepairReport(as_json=as_json, verbose=verbose, quiet=quiet)
    stop = threading.Event()
    with open_repairs(choice, command, dry_run=dry_run, observer=report, stop=stop) as repairs:
        report.follow(repairs.run.config, choice)
        plans = repairs.plan(make_plans)
        for plan in plans:
            for warning in plan.warnings:
                report.caution(f"{plan.feed.name}: {warning}")
        files = [action for plan in plans if plan.moves_files for action in plan.actions]
        if files and not (dry_run or yes):
            report.propose(command, files)
            if not sys.stdin.isatty():
                raise ConfigError("nothing was done; there is no terminal to ask on, so add --yes")
            click.confirm(f"{command.capitalize()} {counted(len(files), 'file')}?", abort=True, err=True)
        options.stop_on_signals(stop)
        has_failed = report.tell(repairs.carry_out(plans), command, dry_run=dry_run)
    if stop.is_set():
        raise StampsyncError("stopped before the end; nothing is lost, and the same command goes on from here")
    sys.exit(has_failed)
