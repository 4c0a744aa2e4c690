import contextlib
import shlex
import sys
import time
from pathlib import Path

import click

from stampsync.demo.play import FIRST_DATE, HISTORY_DAYS, STORES, Demo, make_home
from stampsync.report.console import Console

_TO_TRY = {
    "status": "what came, and what is stuck",
    f"status --days {HISTORY_DAYS} --html page.html": "the same, as a page",
    f"log ST006 --date {FIRST_DATE}": "what a store sent, and its fate",
    "verify": "re-read the archive",
}


@click.command()
@click.argument("folder", default="stampsync-demo", type=click.Path(readable=False, path_type=Path))
def demo(folder: Path) -> None:
    """Play an example in a new folder, and leave it there to explore.

    FOLDER must be new or empty; the default is stampsync-demo. Nothing outside it is touched.

    \b
    Example:
      stampsync demo && cd stampsync-demo && stampsync status
    """
    console = Console(as_json=False, verbose=True, quiet=False)
    with contextlib.closing(Demo(make_home(folder))) as play:
        for story, stores, minutes_past_due in (
            (f"Ten stores owe their sales for {FIRST_DATE}. By the deadline, five have sent them.", STORES[:5], 0),
            ("The other five arrive.", STORES[5:], 45),
        ):
            console.say(story)
            console.say(f"$ stampsync once --feed sales --date {FIRST_DATE} -v")
            summary = console.show(play.first_morning(stores, minutes_past_due))
            console.say("")
            if summary is None or summary.failed:
                sys.exit(1)
        if summary and not summary.missing:
            console.say("All ten are in the archive, with none missing.")
        console.say(f"Now for {HISTORY_DAYS} days of made-up history, up to today, with a few things going wrong.")
        play.play_history(time.time())
        console.say("One file came on time, and looked wrong for its store:")
        console.show(play.unusual)
    for line in ("", "Try next:", f"  cd {shlex.quote(str(folder))}"):
        console.say(line)
    for command, purpose in _TO_TRY.items():
        console.say(f"  stampsync {command:34}# {purpose}")
