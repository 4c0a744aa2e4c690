"""Options that several commands share."""

import os
import queue
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


_path = click.Path(readable=False)

places = together(
    click.argument("source", required=False, type=_path),
    click.argument("destination", required=False, type=_path),
)
ledger = together(
    click.option("--config", metavar="FILE", type=_path, help="Default: $STAMPSYNC_CONFIG, or else ./stampsync.toml."),
    click.option(
        "--state",
        metavar="PLACE",
        type=_path,
        help="The ledger's folder or postgresql:// URL. Default: $STAMPSYNC_STATE, or .stampsync by the config.",
    ),
)
config = together(
    ledger,
    click.option("--feed", "feeds", metavar="NAME", multiple=True, help="Only this feed; may be repeated."),
)
"""The values of `places`, `config`, `settle` and `workers` are the fields of `stampsync.config.Choice`."""
settle = click.option("--settle", metavar="DURATION", help="How long a file must be unchanged, such as 0 or 30s.")
workers = click.option("--workers", metavar="N", type=int, help="How many batches to work on at once.")
dates = together(
    click.option("--date", metavar="D", help="2024-01-15, 20240115, 2024/01/15, today or yesterday."),
    click.option("--to", metavar="D", help="The last date of a range that begins at --date."),
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
output = together(
    as_json,
    click.option("-v", "--verbose", is_flag=True, help="Print a line for each file."),
    click.option("-q", "--quiet", is_flag=True, help="Print only problems."),
)
metrics_file = click.option(
    "--metrics-file",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Keep Prometheus metrics in this text file.",
)


def queue_signals(*numbers: int) -> queue.SimpleQueue[int]:
    """Deliver signals as messages. A second SIGTERM or Ctrl-C ends the process, which is safe too."""
    received: queue.SimpleQueue[int] = queue.SimpleQueue()

    def handle(number: int, _frame: object) -> None:
        if number != signal.SIGHUP:
            signal.signal(number, signal.SIG_DFL)
        received.put(number)  # Unlike a lock or an event, this queue may be used in a handler.

    for number in numbers:
        signal.signal(number, handle)
    return received


def stop_on_signals(stop: threading.Event) -> threading.Event:
    signals = queue_signals(signal.SIGTERM, signal.SIGINT)

    def relay() -> None:
        signals.get()
        stop.set()

    threading.Thread(target=relay, daemon=True).start()
    return stop


def end(code: int, *, at_once: bool) -> NoReturn:
    """Python's own exit would wait for some threads, which may be stuck in the kernel."""
    if at_once:
        sys.stderr.flush()
        os._exit(code)
    sys.exit(code)
