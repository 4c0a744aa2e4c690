"""Prometheus metrics."""

import contextlib
import datetime as dt
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

import prometheus_client as prometheus
from prometheus_client.parser import text_string_to_metric_families

from stampsync.engine.context import Run
from stampsync.plugin import ConfigError, Event, StampsyncError, Summary, explain
from stampsync.rules.calendars import DAY, Calendar

MISSING_DAYS = 14
_COUNTED = {"failed": "failures", "rejected": "rejections", "unusual": "unusual"}
Reported = TypeVar("Reported", bound=Event | Summary)


def _first_counted(calendar: Calendar, now: float) -> dt.date:
    """A month's file that is missing must count until the next one is due."""
    first, last_deadline = calendar.today(now) - (MISSING_DAYS - 1) * DAY, calendar.last_deadline(now) or now
    return min([calendar.first_day(first), *calendar.due_between(last_deadline - 1, last_deadline)])


class Metrics:
    def __init__(self, file: Path | None, address: str | None = None) -> None:
        self._file = file
        self._known_feeds: set[str] = set()
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = prometheus.CollectorRegistry()
        self._counters = {
            name: prometheus.Counter(f"stampsync_{name}", meaning, ["feed"], registry=registry)
            for name, meaning in {
                "files": "Files delivered.",
                "bytes": "Bytes delivered.",
                "failures": "Failed events.",
                "rejections": "Rejected events.",
                "unusual": "Files that were delivered, and looked wrong.",
            }.items()
        }
        self._gauges = {
            name: prometheus.Gauge(f"stampsync_{name}", meaning, ["feed"], registry=registry)
            for name, meaning in {
                "missing_files": f"Expected files of the last {MISSING_DAYS} days that are missing now.",
                "last_delivery_timestamp_seconds": "When a file was last delivered; time() minus this is its age.",
                "last_pass_timestamp_seconds": "When a pass last ran to its end; time() minus this is its age.",
            }.items()
        }
        if file and not file.parent.is_dir():
            raise ConfigError(f"--metrics-file: there is no folder {file.parent}")
        self._carry_over()
        if address:
            self._serve(address)

    def _serve(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        try:
            prometheus.start_http_server(int(port), host.strip("[]") or "127.0.0.1", self._registry)
        except (ValueError, OverflowError):
            raise ConfigError(f"--metrics-port: '{address}' is not PORT or HOST:PORT") from None
        except OSError as error:
            raise ConfigError(f"--metrics-port: cannot listen on {address}: {explain(error)}") from None

    def count(self, events: Iterable[Reported]) -> Iterator[Reported]:
        for event in events:
            if isinstance(event, Event) and event.event == "delivered":
                self._counters["files"].labels(event.feed).inc()
                self._counters["bytes"].labels(event.feed).inc(event.size or 0)
                self._gauges["last_delivery_timestamp_seconds"].labels(event.feed).set_to_current_time()
            elif isinstance(event, Event) and event.event in _COUNTED:
                self._counters[_COUNTED[event.event]].labels(event.feed).inc()
            yield event

    def publish(self, run: Run, last_pass: Mapping[str, float]) -> None:
        config, ledger = run.config, run.ledger
        for feed in config.feeds:
            if feed.name not in self._known_feeds:
                for metric in (*self._counters.values(), *self._gauges.values()):
                    metric.labels(feed.name)
                # Begun at 0, each restart would look like a feed that has been silent for years.
                self._gauges["last_delivery_timestamp_seconds"].labels(feed.name).set(
                    ledger.history.last_delivery(run.catalog(feed).routes)
                )
                self._known_feeds.add(feed.name)
            since = _first_counted(feed.calendar, time.time())
            self._gauges["missing_files"].labels(feed.name).set(ledger.rosters.count_missing(feed.name, since))
            if feed.name in last_pass:
                self._gauges["last_pass_timestamp_seconds"].labels(feed.name).set(last_pass[feed.name])
        if self._file:
            try:
                prometheus.write_to_textfile(str(self._file), self._registry)
            except OSError as error:
                raise StampsyncError(f"cannot write the metrics to {self._file}: {explain(error)}") from error

    def _carry_over(self) -> None:
        """Under cron, counters would otherwise begin again at each run, and `rate` would mean nothing."""
        with contextlib.suppress(OSError, ValueError, KeyError):
            for family in text_string_to_metric_families(self._file.read_text() if self._file else ""):
                name = family.name.removeprefix("stampsync_")
                for sample in family.samples:
                    if name in self._counters and sample.name.endswith("_total"):
                        self._counters[name].labels(sample.labels["feed"]).inc(sample.value)
                    elif name in self._gauges:
                        self._gauges[name].labels(sample.labels["feed"]).set(sample.value)
