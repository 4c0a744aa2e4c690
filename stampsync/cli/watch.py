import gc
import queue
import signal
import time
from pathlib import Path
from typing import Any

import click

from stampsync.cli import options
from stampsync.config import Choice, Config, load_config
from stampsync.engine.context import Run
from stampsync.ledger import Ledger
from stampsync.local.syscalls import allow_many_descriptors
from stampsync.plugin import LedgerError, StampsyncError, explain, parse_timeout
from stampsync.report.console import Console
from stampsync.report.watch import WatchReport
from stampsync.watch.service import Service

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

    def start(config: Config) -> Service:
        console.introduce(config, watching=True)
        ledger = Ledger(config.state, patience=config.patience)
        return Service(Run(config, ledger, watching=True, observer=console), report, poll=poll, rescan=seconds)

    def stop(service: Service) -> None:
        service.close()
        publish_metrics(service)
        service.run.ledger.close()

    def publish_metrics(service: Service) -> None:
        try:
            if metrics:
                metrics.publish(service.run, console.last_pass)
        except StampsyncError as error:
            console.warn(str(error))

    service = start(config)
    while True:
        publish_metrics(service)
        try:
            if service.run.ledger.database.is_in_place():
                service.report_stalls()
                if signals.get(timeout=_TICK) != signal.SIGHUP:
                    break
                # Named, a file that has gone is an error; looked for, it would mean `landing` to `raw`.
                config = load_config(Choice(**{**choice, "config": config.path, "state": config.state}))
            else:
                console.warn(f"the ledger in {config.state} was deleted or replaced; going on with what is there now")
        except queue.Empty:
            continue
        except LedgerError as error:
            console.warn(str(error))
            time.sleep(_TICK)
            continue
        except (StampsyncError, OSError) as error:
            console.warn(f"the old config stays in use: {explain(error)}")
            continue
        stop(service)
        service = start(config)
    stop(service)
    report.summarise(service.run.name)
    options.end(0, at_once=service.run.has_stuck_threads)
