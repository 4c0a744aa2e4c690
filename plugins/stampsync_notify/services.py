"""Slack, Teams, mail and the rest, through Apprise."""

import os
import re
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import unquote

from msgspec import Meta, Struct

from stampsync.plugin import (
    ConfigError,
    Digest,
    Notifier,
    Settings,
    StampsyncError,
    Unreachable,
    needs_extra,
    parse_timeout,
    redact,
    to_json,
)

_BAD_NEWS = ("failed", "missing", "rejected")
_SHORTEST_SECRET = 6
_ZERO_WIDTH_SPACE = "\u200b"


class AppriseSettings(Struct):
    urls: str | Annotated[list[str], Meta(min_length=1)]
    timeout: str | float = "30s"


class Services(Notifier):
    """Messages name only a URL's scheme: the rest of it is the secret."""

    def __init__(self, urls: Sequence[str], timeout: float) -> None:
        self._urls, self._timeout = urls, timeout

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        chosen = settings.read(AppriseSettings)
        urls = [url.strip() for url in ([chosen.urls] if isinstance(chosen.urls, str) else chosen.urls)]
        if not all(re.match(r"\w+://", url) for url in urls):
            raise ConfigError("urls: each must be an Apprise URL, which begins like slack:// or mailtos://")
        timeout = parse_timeout(chosen.timeout)
        with needs_extra("notify"):
            if find_spec("apprise") is None:
                raise ModuleNotFoundError(name="apprise")
        return cls(urls, timeout)

    def parts(self) -> Sequence[Notifier]:
        return [Services([url], self._timeout) for url in self._urls]

    def send(self, digest: Digest) -> None:
        kind = "failure" if any(event.event in _BAD_NEWS for event in digest.events) else "info"
        for url in self._urls:
            text = digest.text if url.lower().startswith("mailto") else _inert(digest.text)
            self._call(url, {"title": digest.title, "text": text, "kind": kind})

    def check(self) -> None:
        for url in self._urls:
            self._call(url, None)

    def _call(self, url: str, notice: dict[str, str] | None) -> None:
        import subprocess

        scheme = url.partition("://")[0].lower() + "://"
        try:
            process = subprocess.run(
                [sys.executable, "-P", Path(__file__).with_name("apprise_process.py")],
                input=to_json({"url": url, "timeout": self._timeout, "notice": notice}),
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                capture_output=True,
                timeout=self._timeout,
                process_group=0,  # Ctrl-C is for stampsync, which gives a notice time to finish.
            )
        except subprocess.TimeoutExpired:
            raise Unreachable(f"{scheme} did not answer within {self._timeout:g} s") from None
        if process.returncode:
            why = (process.stdout or process.stderr.strip().rpartition(b"\n")[2]).decode(errors="replace")
            words = [word for word in re.split(r"[/:@?&=]", f"{url}/{unquote(url)}") if len(word) >= _SHORTEST_SECRET]
            raise StampsyncError(f"{scheme} failed: {redact(why, words) or 'its process was ended'}")


def _inert(text: str) -> str:
    """Apprise escapes markup, but some chats act on `@everyone` and `[text](link)` even in plain text."""
    return re.sub(r"@|\](?=\()", lambda found: found[0] + _ZERO_WIDTH_SPACE, text)
