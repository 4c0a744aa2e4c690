"""A task that waits until a feed's date is complete and its steps are done."""

import asyncio
import contextlib
import datetime as dt
import os
import subprocess
import time
from collections.abc import AsyncIterator
from typing import Any

from airflow.sdk import BaseSensorOperator, Context
from airflow.sdk.exceptions import AirflowFailException, AirflowSensorTimeout
from airflow.triggers.base import BaseTrigger, TriggerEvent

from stampsync_airflow.command import DONE, WRONG_USAGE, checked_state, command_line
from stampsync_airflow.config import date_of_run

_GRACE = dt.timedelta(minutes=2)
"""The trigger reports a timeout itself, with what is lacking. Airflow's own is for when no triggerer runs."""


class StampsyncSensor(BaseSensorOperator):
    """Ask `stampsync wait` at each `poke_interval`. A ledger or store that is down is waited for too."""

    template_fields = ("config", "feed", "date")

    def __init__(
        self,
        *,
        config: str | os.PathLike[str],
        feed: str,
        state: str | os.PathLike[str] | None = None,
        date: str | None = None,
        days_back: int = 0,
        deferrable: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.config, self.feed, self.state = os.fspath(config), feed, checked_state(state)
        self.date, self.days_back, self.deferrable = date, days_back, deferrable

    def execute(self, context: Context) -> None:
        if self.deferrable:
            timeout = dt.timedelta(seconds=self.timeout) + _GRACE
            self.defer(trigger=self._trigger(context), method_name="execute_complete", timeout=timeout)
        else:
            super().execute(context)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> None:
        if not self._is_complete(event["code"], event["output"]):
            raise AirflowSensorTimeout(f"not complete after {self.timeout:g} s:\n{event['output']}")

    def poke(self, context: Context) -> bool:
        return self._is_complete(*asyncio.run(self._trigger(context).look()))

    def _is_complete(self, code: int, output: str) -> bool:
        if code == WRONG_USAGE:
            raise AirflowFailException(f"stampsync wait exited with {code}:\n{output}")
        self.log.info("%s", output)
        return code == DONE

    def _trigger(self, context: Context) -> "StampsyncTrigger":
        date = date_of_run(context, self.config, self.date, self.days_back)
        return StampsyncTrigger(
            self.config, self.state, self.feed, date, self.poke_interval, time.time() + self.timeout
        )


class StampsyncTrigger(BaseTrigger):
    """`give_up` is an instant, so that a triggerer which restarts does not begin the wait anew."""

    def __init__(self, config: str, state: str | None, feed: str, date: str, interval: float, give_up: float) -> None:
        super().__init__()
        self.config, self.state, self.feed, self.date = config, state, feed, date
        self.interval, self.give_up = interval, give_up

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = ("config", "state", "feed", "date", "interval", "give_up")
        return f"{__name__}.{type(self).__name__}", {name: getattr(self, name) for name in names}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        while True:
            code, output = await self.look()
            if code in (DONE, WRONG_USAGE) or (left := self.give_up - time.time()) <= 0:
                yield TriggerEvent({"code": code, "output": output})
                return
            self.log.info("%s", output)
            await asyncio.sleep(min(self.interval, left))

    async def look(self) -> tuple[int, str]:
        """Give the exit code and output of one look. Between looks there is no process, and no connection."""
        command = [*command_line("wait", self.config, self.state, self.feed, self.date), "--timeout=0"]
        process = await asyncio.create_subprocess_exec(
            *command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        try:
            output, _ = await process.communicate()
        except BaseException:  # The task was cleared or timed out. The command writes nothing, so it may be killed.
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            raise
        return await process.wait(), output.decode(errors="backslashreplace").rstrip()
