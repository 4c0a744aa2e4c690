import gc
import threading
import time
from pathlib import Path
from typing import Any

import click

from stampsync.cli import options
from stampsync.config import Choice, load_config
from stampsync.engine.context import Run
from stampsync.engine.run import run_once
from stampsync.ledger import Ledger
from stampsync.local.syscalls import allow_many_descriptors
from stampsync.plugin import ConfigError
from stampsync.report.console import Console
from stampsync.rules.dates import Dates


@click.command()
@options.places
@options.dates
@click.option("--dry-run", is_flag=True, help="Report what would happen, and write nothing.")
@click.option("--strict", is_flag=True, help="Exit with 3 if a file is missing, rejected or parked, or a step waits.")
@click.option(
    "--replace", is_flag=True, help="With --date: let undated files correct what that date got on an earlier day."
)
@options.together(options.config, options.settle, options.workers, options.output, options.metrics_file)
def once(
    date: str | None,
    to: str | None,
    dry_run: bool,
    strict: bool,
    replace: bool,
    as_json: bool,
    verbose: bool,
    quiet: bool,
    metrics_file: Path | None,
    **choice: Any,
) -> None:
    """Move what has landed, and say what is missing.

    Each source is removed once its copy is verified and on disk.

    \b
    Examples:
      stampsync once                          every feed, or landing/ to raw/
      stampsync once in/ archive/ --dry-run   see what a one-off move would do
      stampsync once --date yesterday --strict
    """
    config = load_config(Choice(**choice))
    dates = Dates.parse(date, to, config.calendar.today(time.time()))
    if replace and not dates:
        raise ConfigError("--replace needs --date")
    console = Console(as_json=as_json, verbose=verbose, quiet=quiet)
    metrics = None
    if metrics_file and not dry_run:
        from stampsync.report.metrics import Metrics

        metrics = Metrics(metrics_file)
    stop = options.stop_on_signals(threading.Event())
    allow_many_descriptors()
    gc.freeze()  # Or else each collection walks all that has been imported.
    gc.set_threshold(20_000)
    with Ledger(config.ledger, read_only=dry_run, patience=config.patience) as ledger:
        console.introduce(config, Choice(**choice))
        run = Run(
            config, ledger, dates=dates, dry_run=dry_run, strict=strict, replace=replace, observer=console, stop=stop
        )
        events = run_once(run)
        summary = console.show(metrics.count(events) if metrics else events)
        if metrics:
            metrics.publish(run, console.last_pass)
    assert summary is not None
    if stop.is_set():
        click.echo("error: stopped before the end; nothing is lost, and the next run goes on from here", err=True)
    has_gaps = summary.missing or summary.rejected or summary.parked
    options.end(
        1 if summary.failed or stop.is_set() else 3 if strict and has_gaps else 0, at_once=run.has_stuck_threads
    )
