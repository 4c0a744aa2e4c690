import os
from pathlib import Path

import click

from stampsync.config.document import DEFAULT_NAME
from stampsync.plugin import ConfigError, explain, printable


@click.command()
@click.option(
    "--config",
    metavar="FILE",
    type=click.Path(path_type=Path),
    envvar="STAMPSYNC_CONFIG",
    default=DEFAULT_NAME,
    help="Where to write it.",
)
def init(config: Path) -> None:
    """Write a commented config, and make its landing folder.

    \b
    Example:
      stampsync init && stampsync check
    """
    if os.path.lexists(config):
        raise ConfigError(f"{config} exists already; edit it, or give another name with --config")
    try:
        with config.open("xb") as file:
            file.write(Path(__file__).with_suffix(".toml").read_bytes())
    except OSError as error:
        raise ConfigError(f"cannot write {config}: {explain(error)}") from None
    config.with_name("landing").mkdir(exist_ok=True)
    click.echo(printable(f"Wrote {config}. Edit it, and then run: stampsync check"))
