"""The command line. Each command is a module of the same name, imported only when it is asked for."""

import importlib
import os
import sys
from typing import Any

import click

GROUPS = {
    "Move files": ("once", "watch"),
    "Look": ("status", "log", "verify", "inspect", "wait"),
    "Put things right": ("withdraw", "release", "redate", "excuse", "rerun", "adopt", "prune"),
    "Set up": ("init", "check", "demo", "plugins", "ledger"),
}
COMMANDS = tuple(name for names in GROUPS.values() for name in names)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in GROUPS.items():
            commands = ((name, self.get_command(ctx, name)) for name in names)
            with formatter.section(title):
                formatter.write_dl([(f"{name:8}", one.get_short_help_str(80)) for name, one in commands if one])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            command: click.Command = getattr(importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name)
            return command
        if ctx.resilient_parsing:
            return None
        from stampsync.plugin import printable, suggest

        raise click.UsageError(printable(f"there is no command '{cmd_name}'; {suggest(cmd_name, COMMANDS)}"), ctx)

    def invoke(self, ctx: click.Context) -> Any:
        from stampsync.plugin import ConfigError, StampsyncError, explain, printable

        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # The reader has seen enough. Python would complain when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)
        except (StampsyncError, OSError) as error:
            from stampsync.engine.watchdog import Stalled

            where = (
                f"{os.fsdecode(error.filename)}: "
                if isinstance(error, OSError) and isinstance(error.filename, str | bytes)
                else ""
            )
            click.echo(f"error: {printable(where + explain(error))}", err=True)
            if isinstance(error, Stalled):
                os._exit(1)
            ctx.exit(2 if isinstance(error, ConfigError) else 1)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="stampsync")
def stampsync() -> None:
    """Empty a landing folder into a dated archive, and say which expected files did not come.

    \b
    Start here:
      stampsync demo               play an example in a new folder
      stampsync once --dry-run     show what would move from landing/ to raw/
      stampsync init               write a config to edit
    """


def main() -> None:
    if os.name != "posix":
        sys.exit("error: stampsync needs Linux, macOS or BSD. On Windows, run it under WSL")
    stampsync(prog_name="stampsync")
