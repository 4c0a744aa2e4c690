import contextlib
from typing import Any

import click

from stampsync.cli import options
from stampsync.config import Choice, load_config
from stampsync.plugin import printable, to_json
from stampsync.query.check import check_all


@click.command()
@options.together(options.places, options.config, options.as_json)
def check(as_json: bool, **choice: Any) -> None:
    """Validate the config, and try all that it names.

    \b
    Example:
      stampsync check --config /etc/stampsync.toml
    """
    failed = False
    with contextlib.closing(load_config(Choice(**choice))) as config:
        if not as_json:
            click.echo(printable(f"ok      config {config.path or '(none; using the defaults)'}"))
        for result in check_all(config):
            failed |= not result.ok
            line = ": ".join(filter(None, (result.feed, result.subject, result.detail)))
            click.echo(to_json(result) if as_json else printable(f"{'ok' if result.ok else 'FAILED':8}{line}"))
    options.end(failed, at_once=failed)
