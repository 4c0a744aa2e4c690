from functools import partial
from typing import Any

import click

from stampsync.cli import options
from stampsync.config import Choice
from stampsync.plugin import ConfigError
from stampsync.query.context import Query
from stampsync.query.log import LogSearch
from stampsync.report.log import LogReport
from stampsync.report.text import nearby, write


@click.command()
@click.argument("pattern", required=False)
@options.dates
@click.option("--run", metavar="ID", help="Only what this run delivered or removed.")
@click.option("--latest", is_flag=True, help="Print only the path of each file's current version.")
@click.option("-0", "--null", is_flag=True, help="With --latest: exact paths, each ended by NUL, for xargs -0.")
@click.option("--manifest", is_flag=True, help="Print a list that b3sum -c or sha256sum -c can check.")
@options.together(options.config, options.as_json)
@click.option("-v", "--verbose", is_flag=True, help="Print checksums too.")
def log(
    pattern: str | None,
    date: str | None,
    to: str | None,
    run: str | None,
    latest: bool,
    null: bool,
    manifest: bool,
    as_json: bool,
    verbose: bool,
    **choice: Any,
) -> None:
    """List every delivery and removal.

    PATTERN is a word in a file's path, or a glob for its name, as it was sent or as it was archived.

    \b
    Examples:
      stampsync log ST006 --date 2024-01-15     what one store sent, and who removed it
      stampsync log '*.csv' --latest            one path per file, with corrections applied
      stampsync log --manifest | b3sum -c       check the archive with another program
    """
    if (manifest and as_json) or (null and (manifest or as_json or not latest)):
        raise ConfigError("choose one form of output: --json, --manifest, or --latest --null")
    with Query(Choice(**choice)) as query:
        query.follow_moved_archives()
        search = LogSearch(query, pattern, query.dates(date, to), run)
        query.ledger.require_existing()
        files = partial(search.latest, with_checksums=manifest or as_json) if latest else search.archived
        report = LogReport(query, files() if latest or manifest else search.with_operations())
        if manifest:
            search.check_one_algorithm(files)
            lines = write(report.manifest())
        elif as_json:
            lines = write(report.json())
        elif null:
            lines = write(report.exact_paths(), end=b"\0")
        else:
            lines = write(report.paths() if latest else report.text(verbose=verbose))
        if not lines and not as_json:
            click.echo(f"nothing like that is recorded in {nearby(query.ledger.database.location)}", err=True)
