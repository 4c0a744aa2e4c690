"""Finding plugins. None is imported until a config asks for something that is not built in."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import msgspec
import pluggy

from stampsync.config import built_in
from stampsync.plugin import (
    Backend,
    ConfigError,
    Job,
    PluginError,
    Settings,
    StampsyncError,
    Step,
    Store,
    explain,
    hooks,
    redact,
    suggest,
)

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Kind = Literal["backends", "notifiers", "steps", "checks", "ciphers"]
KINDS: tuple[Kind, ...] = ("backends", "notifiers", "steps", "checks", "ciphers")
BUILT_IN = "local"


class Plugin(msgspec.Struct):
    name: str
    provides: dict[Kind, dict[str, Callable[..., Any]]] = {}
    error: str | None = None


class Registry:
    def __init__(self) -> None:
        self._manager = pluggy.PluginManager("stampsync")
        self._manager.add_hookspecs(hooks)
        self._loaded = {BUILT_IN: self._register(BUILT_IN, lambda: built_in)}

    @cached_property
    def entry_points(self) -> dict[str, "EntryPoint"]:
        from importlib.metadata import entry_points

        return {point.name: point for point in entry_points(group="stampsync")}

    def plugins(self, likely: str = "") -> Iterator[Plugin]:
        """Load each plugin in turn: the built-in one, one named `likely`, our own, and then the rest."""
        yield self._loaded[BUILT_IN]
        points = self.entry_points
        for name in sorted(points, key=lambda name: (name != likely, points[name].value != f"stampsync_{name}", name)):
            if name not in self._loaded:
                self._loaded[name] = self._register(name, points[name].load)
            yield self._loaded[name]

    def make(self, kind: Kind, name: str, *arguments: object) -> Any:
        """Call the factory that is registered under a name."""
        factory = self._find(kind, name)
        try:
            return factory(*arguments)
        except StampsyncError:
            raise
        except Exception as error:
            raise PluginError(f"the plugin for '{name}' is broken: {explain(error)}") from error

    def store(self, place: str, settings: Settings) -> Store:
        """Open a path or URL. If its plugin cannot be loaded, the store says so whenever it is used."""
        scheme, is_url, _ = place.partition("://")
        if "\0" in place:
            raise ConfigError("a path cannot hold a NUL character")
        try:
            store: Store = self.make(
                "backends", scheme.lower() if is_url else "file", os.path.expanduser(place), settings
            )
        except PluginError as error:
            return Unavailable(redact(place), str(error))
        return store

    def _find(self, kind: Kind, name: str) -> Callable[..., Any]:
        known: list[str] = []
        broken = []
        for plugin in self.plugins(likely=name):
            if factory := plugin.provides.get(kind, {}).get(name):
                return factory
            known += plugin.provides.get(kind, {})
            broken += [f"plugin '{plugin.name}' is broken: {plugin.error}"] if plugin.error else []
        if broken:
            raise PluginError(f"no plugin that loads provides '{name}', and {'; '.join(broken)}")
        if kind == "ciphers":
            raise PluginError(f"no plugin provides `{name}`; in the stampsync checkout, run: pip install '.[pgp]'")
        raise ConfigError(f"unknown {'URL scheme' if kind == 'backends' else 'type'} '{name}'; {suggest(name, known)}")

    def _register(self, name: str, load: Callable[[], object]) -> Plugin:
        """Hooks are called one plugin at a time, because pluggy lets one exception skip the rest."""
        try:
            self._manager.register(load(), name)
            self._manager.check_pending()  # A misspelt hook would otherwise do nothing, in silence.
            provides = {
                kind: dict(factories)
                for kind in KINDS
                for factories in getattr(self._manager.hook, f"stampsync_{kind}")()
            }
            return Plugin(name, provides)
        except (Exception, SystemExit) as error:
            return Plugin(name, error=explain(error))
        finally:
            if self._manager.has_plugin(name):
                self._manager.unregister(name=name)


class Unavailable(Backend):
    def __init__(self, location: str, reason: str) -> None:
        self.location, self.reason = location, reason

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise PluginError(self.reason)

    list = stat = read = read_claimed = remove = stage = publish = discard = _refuse


class UnloadedStep(Step):
    """Stands for a step whose plugin is broken, or is not needed by the command."""

    def run(self, job: Job) -> NoReturn:
        raise PluginError("its plugin is not loaded")
