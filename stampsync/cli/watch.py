import contextlib
import gc
import queue
import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click
from msgspec import Struct
from msgspec.structs import replace

from stampsync.cli import options
from stampsync.config import Choice, Config, load_config
from stampsync.engine.context import Run
from stampsync.ledger import Ledger
from stampsync.local.syscalls import allow_many_descriptors
from stampsync.plugin import LedgerError, StampsyncError, explain, parse_timeout
from stampsync.report.console import Console
from stampsync.report.watch import WatchReport
from stampsync.watch.service import Service

if TYPE_CHECKING:
    from stampsync.report.metrics import Metrics

_TICK = 2.0
"""Seconds between updates of the metrics. A signal that comes just as a wait begins is handled only when that ends."""


@click.command()
@options.places
@click.option("--poll", is_flag=True, help="Scan on a timer, and use no filesystem events.")
@click.option("--rescan", metavar="DURATION", help="Time between full scans. Default: 30s, or 5s for a polled folder.")
@options.together(options.config, options.settle, options.workers, options.output, options.metrics_file)
@click.option("--metrics-port", metavar="[HOST:]PORT", help="Serve Prometheus metrics; HOST defaults to 127.0.0.1.")
def watch(
    poll: bool,
    rescan: str | None,
    as_json: bool,
    verbose: bool,
    quiet: bool,
    metrics_file: Path | None,
    metrics_port: str | None,
    **choice: Any,
) -> None:
    """Keep moving files as they land, and speak up when one is late.

    Ctrl-C or SIGTERM stops it cleanly. SIGHUP reloads the config.

    \b
    Examples:
      stampsync watch landing/
      stampsync watch --config /etc/stampsync.toml --metrics-port 9464
    """
    signals = options.queue_signals(signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
    seconds = None if rescan is None else parse_timeout(rescan, "--rescan")
    config = load_config(Choice(**choice))
    console, metrics = Console(as_json=as_json, verbose=verbose, quiet=quiet), None
    if metrics_file or metrics_port:
        from stampsync.report.metrics import Metrics

        metrics = Metrics(metrics_file, metrics_port)
    report = WatchReport(console, metrics)
    gc.freeze()
    allow_many_descriptors()

    watcher = _Watcher(
        Choice(**choice), signals, console, metrics, partial(Service, report=report, poll=poll, rescan=seconds)
    )
    run = watcher.run_until_stopped(config)
    report.summarise(run.name)
    options.end(0, at_once=run.has_stuck_threads)


class _Watcher(Struct):
    """Keeps a service running through reloads and the loss of its ledger."""

    choice: Choice
    signals: queue.SimpleQueue[int]
    console: Console
    metrics: "Metrics | None"
    start: Callable[[Run], Service]

    def run_until_stopped(self, config: Config) -> Run:
        run, following = None, cast("Config | None", config)
        while following:
            config = following
            try:
                with Ledger(config.ledger, patience=config.patience) as ledger:
                    following = self._serve(run := Run(config, ledger, command="watch", observer=self.console))
            except LedgerError as error:
                if run is None:
                    raise
                self.console.warn(f"{error}; trying again")
                following = self._next(config)
        assert run is not None
        return run

    def _serve(self, run: Run) -> Config | None:
        """Give the config to go on with, or None to stop."""
        config, database = run.config, run.ledger.database
        with contextlib.ExitStack() as stack:
            while not database.begin_watching([feed.name for feed in config.feeds]):
                self.console.warn("another watcher has these feeds; standing by")
                if (following := self._next(config)) is not config:
                    return following
            self.console.introduce(config, self.choice, watching=True)
            service = self.start(run)
            stack.callback(self._publish_metrics, run)
            stack.callback(service.close)
            while database.is_in_place():
                self._publish_metrics(run)
                with contextlib.suppress(LedgerError):  # The feeds report it.
                    service.report_stalls()
                if (following := self._next(config)) is not config:
                    return following
        self.console.warn(f"the ledger {database.location} was deleted, replaced or cut off; opening it again")
        return config

    def _next(self, config: Config) -> Config | None:
        """Wait a moment for a signal. Give the same config, a new one, or None to stop."""
        try:
            if self.signals.get(timeout=_TICK) != signal.SIGHUP:
                return None
            # Named, a file that has gone is an error; looked for, it would mean `landing` to `raw`.
            return load_config(replace(self.choice, config=config.path, state=config.ledger))
        except queue.Empty:
            return config
        except (StampsyncError, OSError) as error:
            self.console.warn(f"the old config stays in use: {explain(error)}")
            return config

    def _publish_metrics(self, run: Run) -> None:
        try:
            if self.metrics:
                self.metrics.publish(run, self.console.last_pass)
        except StampsyncError as error:
            self.console.warn(str(error))
