import contextlib

import click

from stampsync.cli import options
from stampsync.config import Choice, load_config
from stampsync.query.inspect import Inspection
from stampsync.report.inspect import inspection_as_json, inspection_as_text
from stampsync.report.text import write


@click.command()
@click.argument("place", metavar="PATH_OR_URL", type=click.Path(readable=False))
@click.option("--modified-after", metavar="T", help="From this time on: 2024-01-15T06:00Z, a date, or an age like 2h.")
@click.option("--modified-before", metavar="T", help="Up to this time, and not including it.")
@click.option("--config", metavar="FILE", type=click.Path(readable=False), help="For its time zone and URL options.")
@options.as_json
def inspect(
    place: str, modified_after: str | None, modified_before: str | None, config: str | None, as_json: bool
) -> None:
    """Describe a file or folder, here or remote.

    It gives existence, name, type, size, times and children. An absent path is not an error.

    \b
    Examples:
      stampsync inspect landing/cities.csv --json
      stampsync inspect s3://bucket/landing --modified-after 24h
    """
    loaded = load_config(Choice(config=config), plugins=False)
    with contextlib.closing(Inspection(loaded, place, modified_after, modified_before)) as inspection:
        if as_json:
            write(inspection_as_json(inspection), end=b"")
        else:
            write(inspection_as_text(inspection))
