"""Posts each digest's events as JSON. Messages name only the host: the rest of the URL is often the secret."""

import re
from functools import partial
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from stampsync.plugin import (
    ConfigError,
    Digest,
    Notifier,
    Settings,
    StampsyncError,
    Unreachable,
    explain,
    parse_timeout,
    to_json,
)
from stampsync_notify.timeouts import call_within

_SHORTEST_REASON = 100
_ALWAYS_READ = 1 << 16
"""Bytes. A server that will not take more than some size may hang up before it has read them, or answered."""


class _TooLarge(StampsyncError):
    pass


class WebhookSettings(Struct):
    url: str
    headers: dict[str, str] = {}
    timeout: str | float = "10s"


class Webhook(Notifier):
    def __init__(self, settings: Settings) -> None:
        chosen = settings.read(WebhookSettings)
        self._url, self._timeout = chosen.url.strip(), parse_timeout(chosen.timeout)
        self._host, self._port = _address_of(self._url)
        self._headers = {"Content-Type": "application/json", "User-Agent": "stampsync"}
        for name, value in chosen.headers.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not re.fullmatch(r"[ -~]*", value.strip()):
                raise ConfigError(f"headers: '{name}' must have a plain name, and one line of ASCII as its value")
            self._headers[name] = value.strip()

    def send(self, digest: Digest) -> None:
        """A digest that is refused for its size goes in smaller ones, or it would hold up every later notice."""
        events, most = list(digest.events), len(digest.events)
        while events:
            body = to_json({"feed": digest.feed, "title": digest.title, "events": events[:most]})
            try:
                call_within(self._timeout, self._host, partial(self._post, body))
                del events[:most]
            except _TooLarge:
                if (most := min(most, len(events)) // 2) == 0:
                    if len(reason := events[0].reason or "") <= _SHORTEST_REASON:
                        raise
                    events[0], most = replace(events[0], reason=reason[: len(reason) // 2] + "..."), 1

    def check(self) -> None:
        call_within(self._timeout, self._host, self._connect)

    def _post(self, body: bytes) -> None:
        import http.client
        from urllib import request

        # The usual opener follows redirects, which hands the headers to another host, and drops the body.
        opener = request.OpenerDirector()
        for handler in (request.ProxyHandler(), request.HTTPHandler(), request.HTTPSHandler()):
            opener.add_handler(handler)
        try:
            with opener.open(request.Request(self._url, body, self._headers), timeout=self._timeout + 1) as reply:
                status = reply.status
        except OSError as error:
            hung_up = isinstance(getattr(error, "reason", error), BrokenPipeError | ConnectionResetError)
            failure = self._unreachable(error)
            raise _TooLarge(failure) if hung_up and len(body) > _ALWAYS_READ else failure from None
        except http.client.HTTPException:
            raise Unreachable(f"{self._host} did not answer in HTTP") from None
        if not 200 <= status < 300:
            hint = "; redirects are not followed, so give the final URL" if 300 <= status < 400 else ""
            raise (_TooLarge if status == 413 else StampsyncError)(f"{self._host} answered with status {status}{hint}")

    def _connect(self) -> None:
        import socket
        from urllib import request

        if urlsplit(self._url).scheme not in request.getproxies() or request.proxy_bypass(self._host):
            try:
                socket.create_connection((self._host, self._port), self._timeout + 1).close()
            except OSError as error:
                raise self._unreachable(error) from None

    def _unreachable(self, error: OSError) -> Unreachable:
        cause = reason if isinstance(reason := getattr(error, "reason", None), OSError) else error
        return Unreachable(f"{self._host} is unreachable: {explain(cause)}")


def _address_of(url: str) -> tuple[str, int]:
    try:
        parts = urlsplit(url)
        if parts.username is not None:
            raise ConfigError('url: put credentials in `headers`, such as { Authorization = "Bearer ${TOKEN}" }')
        if parts.scheme in ("http", "https") and parts.hostname and re.fullmatch(r"[!-~]+", url):
            return parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        pass
    raise ConfigError("url: write one such as https://example.com/hook, in ASCII and without spaces")
