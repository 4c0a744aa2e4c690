import sys

import click

from stampsync.cli import options
from stampsync.config.inventory import installed_plugins
from stampsync.plugin import printable, to_json


@click.command()
@options.as_json
def plugins(as_json: bool) -> None:
    """List the installed plugins, and what each lacks.

    \b
    Example:
      stampsync plugins --json
    """
    found = installed_plugins()
    for plugin in found:
        if as_json:
            click.echo(to_json(plugin))
            continue
        offers = [f"{scheme}://" for scheme in plugin.backends]
        offers += [f"step {name}" for name in plugin.steps] + [f"notifier {name}" for name in plugin.notifiers]
        offers += [f"check {name}" for name in plugin.checks] + plugin.ciphers
        click.echo(printable(f"{plugin.name:10} {plugin.package:20} {', '.join(offers)}"))
        for extra in plugin.missing_extras:
            click.echo(printable(f"{'':10} lacks its extra; in the checkout, run: pip install '.[{extra}]'"))
        if plugin.error:
            click.echo(printable(f"{'':10} broken: {plugin.error}"))
    sys.exit(any(plugin.error for plugin in found))
