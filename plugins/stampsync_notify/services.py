"""Slack, Teams, mail and the rest, through Apprise."""

import re
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Self
from urllib.parse import unquote

from msgspec import Meta, Struct

from stampsync.plugin import ConfigError, Digest, Notifier, Settings, StampsyncError, explain, needs_extra, redact
from stampsync_notify.patience import call_within, parse_timeout

if TYPE_CHECKING:
    from apprise import Apprise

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
        for url in self._urls:
            call_within(self._timeout, _scheme_of(url), partial(_notify, _open(url), url, digest))

    def check(self) -> None:
        for url in self._urls:
            _open(url)


def _scheme_of(url: str) -> str:
    return url.partition("://")[0].lower() + "://"


def _open(url: str) -> "Apprise":
    from apprise import Apprise, AppriseAsset

    # With a timeout of its own, Apprise sends on a pool whose threads hold up the exit.
    service = Apprise(asset=AppriseAsset(async_mode=False, service_timeout=0, http_redirects=False))
    if not service.add([url]):
        raise StampsyncError(f"Apprise does not accept the {_scheme_of(url)} URL; see its manual for the form")
    return service


def _notify(service: "Apprise", url: str, digest: Digest) -> None:
    text = digest.text if _scheme_of(url).startswith("mailto") else _inert(digest.text)
    kind = "failure" if any(event.event in _BAD_NEWS for event in digest.events) else "info"
    try:
        if result := service.notify(text, digest.title, kind, body_format="text"):
            return
        why = next((entry.message for entry in result.logs()), "it gave no reason")
    except Exception as error:
        why = explain(error)
    words = [word for word in re.split(r"[/:@?&=]", f"{url}/{unquote(url)}") if len(word) >= _SHORTEST_SECRET]
    raise StampsyncError(f"{_scheme_of(url)} did not take the notice: {redact(why, words)}")


def _inert(text: str) -> str:
    """Apprise escapes markup, but some chats act on `@everyone` and `[text](link)` even in plain text."""
    return re.sub(r"@|\](?=\()", lambda found: found[0] + _ZERO_WIDTH_SPACE, text)
