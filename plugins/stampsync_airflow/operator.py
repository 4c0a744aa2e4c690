"""A task that runs one feed for one date."""

import collections
import hashlib
import json
import os
import re
import subprocess
from collections.abc import Mapping
from typing import Any

from airflow.sdk import Asset, AssetAlias, BaseOperator, Context
from airflow.sdk.exceptions import AirflowException, AirflowFailException

from stampsync_airflow.command import DONE, WRONG_USAGE, checked_state, command_line
from stampsync_airflow.config import date_of_run, feed_names

_LINES_IN_ERROR = 5


class StampsyncOperator(BaseOperator):
    """Run `stampsync once`, and return the paths of the date's current files, whichever try delivered them."""

    template_fields = ("config", "feed", "date")

    def __init__(
        self,
        *,
        config: str | os.PathLike[str],
        feed: str,
        state: str | os.PathLike[str] | None = None,
        date: str | None = None,
        days_back: int = 0,
        strict: bool = True,
        asset: Asset | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.config, self.feed, self.state = os.fspath(config), feed, checked_state(state)
        self.date, self.days_back, self.strict, self.asset = date, days_back, strict, asset
        self._process: subprocess.Popen[str] | None = None
        if asset:
            # An asset among the outlets is marked on every success. Through an alias it is marked only when we say so.
            self._alias = AssetAlias(f"stampsync/{self.task_id}/{asset.name}")
            self.add_outlets([self._alias])
            self.add_inlets([self._alias])

    def execute(self, context: Context) -> list[str]:
        date = date_of_run(context, self.config, self.date, self.days_back)
        self._move(date)
        files = self._current_files(date)
        if self.asset:
            self._mark_if_changed(context, self.asset, date, files)
        return [file["destination"] for file in files]

    def on_kill(self) -> None:
        if self._process:
            self._process.terminate()

    def _move(self, date: str) -> None:
        self.log.info("Running feed %s for %s", self.feed, date)
        last_lines: collections.deque[str] = collections.deque(maxlen=_LINES_IN_ERROR)
        process = self._start("once", date, ["--strict"] if self.strict else [], stderr=subprocess.STDOUT)
        # Not `with process`: on a timeout that would wait for the command before Airflow could call on_kill.
        for line in process.stdout or ():
            self.log.info("%s", line.rstrip())
            last_lines.append(line)
        _require_success("once", process.wait(), "".join(last_lines))

    def _current_files(self, date: str) -> list[dict[str, Any]]:
        process = self._start("log", date, ["--latest", "--json"], stderr=subprocess.PIPE)
        lines, errors = process.communicate()
        _require_success("log", process.returncode, errors)
        return [json.loads(line) for line in lines.split("\n") if line]  # splitlines() would split at U+2028 in a name.

    def _start(self, command: str, date: str, options: list[str], *, stderr: int) -> subprocess.Popen[str]:
        self._process = subprocess.Popen(
            [*command_line(command, self.config, self.state, self.feed, date), *options],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            encoding="utf-8",
            errors="backslashreplace",
        )
        return self._process

    def _mark_if_changed(self, context: Context, asset: Asset, date: str, files: list[dict[str, Any]]) -> None:
        """Compare with the date's last event, and not with this try: one that delivered and was killed marked nothing.

        Airflow stores an event together with the task's success, so no change can fall between the two.
        """
        events = context["inlet_events"][self._alias].extra("feed", self.feed).extra("date", date)
        marked = [(event.extra or {}).get("digest") for event in events.ascending(False).limit(1)]
        if (digest := _digest(files)) != next(iter(marked), _digest([])):
            extra: dict[str, Any] = {"feed": self.feed, "date": date, "files": len(files), "digest": digest}
            context["outlet_events"][self._alias].add(asset, extra=extra)


def feed_tasks(
    config: str | os.PathLike[str], *, assets: Mapping[str, Asset] | None = None, **kwargs: Any
) -> dict[str, StampsyncOperator]:
    """Make a task for each feed of a config, in the current Dag. `assets` and the result are keyed by feed name."""
    names, assets = feed_names(os.fspath(config)), assets or {}
    for name in assets.keys() - names:
        raise ValueError(f"assets: {config} has no feed '{name}'")
    return {
        name: StampsyncOperator(
            task_id=re.sub(r"[^\w-]", "_", name), config=config, feed=name, asset=assets.get(name), **kwargs
        )
        for name in names
    }


def _require_success(command: str, code: int, output: str) -> None:
    if code != DONE:
        ending = f"was ended by signal {-code}" if code < 0 else f"exited with {code}"
        kind = AirflowFailException if code == WRONG_USAGE else AirflowException  # Airflow retries only the second.
        raise kind(f"stampsync {command} {ending}:\n{output.rstrip()}")


def _digest(files: list[dict[str, Any]]) -> str:
    contents = sorted((file["destination"], file["checksum"]) for file in files)
    return hashlib.sha256(json.dumps(contents).encode()).hexdigest()
