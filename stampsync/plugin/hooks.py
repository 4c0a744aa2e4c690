"""The hooks. Each registers factories by name; import heavy libraries inside the factory."""

from collections.abc import Callable, Mapping

import pluggy

from stampsync.plugin.checks import Check
from stampsync.plugin.ciphers import Decrypter, Encrypter
from stampsync.plugin.notifiers import Notifier
from stampsync.plugin.settings import Settings
from stampsync.plugin.steps import Step
from stampsync.plugin.storage import Store

hookspec = pluggy.HookspecMarker("stampsync")
hookimpl = pluggy.HookimplMarker("stampsync")

Backends = Mapping[str, Callable[[str, Settings], Store]]
Notifiers = Mapping[str, Callable[[Settings], Notifier]]
Steps = Mapping[str, Callable[[Settings], Step]]
Checks = Mapping[str, Callable[[Settings], Check]]
Ciphers = Mapping[str, Callable[[Settings], Decrypter | Encrypter]]


@hookspec
def stampsync_backends() -> Backends:
    """Map URL schemes to factories that take the URL and the feed's options for it."""
    raise NotImplementedError


@hookspec
def stampsync_notifiers() -> Notifiers:
    """Map each `type` of `[[notify]]` to a factory."""
    raise NotImplementedError


@hookspec
def stampsync_steps() -> Steps:
    """Map each `type` of `[[feed.step]]` to a factory."""
    raise NotImplementedError


@hookspec
def stampsync_checks() -> Checks:
    """Map each `type` of `[[feed.check]]` to a factory."""
    raise NotImplementedError


@hookspec
def stampsync_ciphers() -> Ciphers:
    """Map the setting `decrypt` to a factory of a `Decrypter`, and `encrypt_to` to one of an `Encrypter`."""
    raise NotImplementedError
