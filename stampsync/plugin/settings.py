"""A table of the config, read with errors that name the key and the nearest valid word."""

import functools
import re
import typing
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeVar

import msgspec

from stampsync.plugin.ciphers import Encrypter
from stampsync.plugin.errors import ConfigError, PluginError
from stampsync.plugin.storage import Store
from stampsync.plugin.text import suggest

Shape = TypeVar("Shape", bound=msgspec.Struct)
_type_hints: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_SECONDS |= {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_LONGEST_TIMEOUT = _SECONDS["week"]
_BYTES = {"": 1, "b": 1, "byte": 1}
for _power, _prefix in enumerate("kmgt", start=1):
    _BYTES |= {f"{_prefix}b": 1000**_power, f"{_prefix}ib": 1024**_power}


def _no_plugins(*_: object) -> NoReturn:
    raise PluginError("these settings come from no config, so they lead to no other plugin")


class Settings(msgspec.Struct, frozen=True):
    """What a plugin's factory is given."""

    values: Mapping[str, Any] = {}
    """The plugin's own keys, with `${NAME}` filled in."""
    folder: Path = Path()
    """The folder that relative paths start from."""
    fields: Collection[str] = ()
    """For a step or a check: the fields that its feed's patterns capture."""
    role: Literal["source", "destination", ""] = ""
    """For a backend: what the store is for."""
    state: Path | None = None
    """For a backend: a folder beside the ledger, for what it has learned of a server. It may not exist yet."""
    members: Collection[str] = ()
    """For a step or a check: its feed's `members`, the globs that choose among a zip's files."""
    table: Mapping[str, Any] = {}
    """For a step or a check: its feed's `[feed.table]`."""
    other_keys: Collection[str] = ()
    """Keys of the same table that stampsync reads itself; they are suggested for a misspelt one."""
    encrypted: bool = False
    """For a step or a check: its feed has `decrypt`, so no message may quote a file's contents."""
    open_store: Callable[[str, Mapping[str, Any]], Store] = _no_plugins
    """For a step or a check: gives the store at a path or URL, with options as in `destination_options`. No I/O."""
    open_encrypter: Callable[[Mapping[str, Any]], Encrypter] = _no_plugins
    """For a step: gives what encrypts under these `encrypt_to`, `sign_with` and `armor`."""

    def read(self, shape: type[Shape]) -> Shape:
        """Check the values against a struct."""
        types = _type_hints(shape)
        for key, value in self.values.items():
            if key not in types:
                raise ConfigError(f"unknown setting '{key}'; {suggest(key, [*types, *self.other_keys])}")
            _check_choice(key, value, types[key])
        try:
            return msgspec.convert(self.values, shape)
        except msgspec.ValidationError as error:
            problem, _, place = str(error).partition(" - at `$.")
            problem = problem.replace("Object missing required field", "missing setting").replace(" | null", "")
            problem = (problem[0].lower() + problem[1:]).replace("`", "'")
            raise ConfigError(f"{place.rstrip('`')}: {problem}" if place else problem) from None


def _check_choice(key: str, value: object, kind: object) -> None:
    if typing.get_origin(kind) is list and isinstance(value, list):
        for item in value:
            _check_choice(key, item, typing.get_args(kind)[0])
    elif typing.get_origin(kind) is Literal and value not in (choices := typing.get_args(kind)):
        raise ConfigError(f"{key}: '{value}' is not valid; {suggest(str(value), choices)}")


def parse_duration(value: str | float) -> float:
    """Read `90`, `5s`, `1.5 h` or `1h30m` as seconds."""
    parts = re.split(r"(?<=[a-zA-Z])\s*(?=\d)", str(value))
    return sum(_quantity(part, _SECONDS, f"'{value}' is not a duration such as 30s, 5m, 2h or 30d") for part in parts)


def parse_timeout(value: str | float, name: str = "timeout") -> float:
    """Read a duration that bounds a wait. With 0, some libraries would wait for ever and others not at all."""
    try:
        seconds = parse_duration(value)
    except ConfigError as error:
        raise ConfigError(f"{name}: {error}") from None
    if not 0 < seconds <= _LONGEST_TIMEOUT:
        raise ConfigError(f"{name}: it must be more than 0, and at most a week")
    return seconds


def parse_size(value: str | int) -> int:
    """Read `512`, `1KB` (1000) or `1.5 MiB` as bytes."""
    return round(_quantity(str(value), _BYTES, f"'{value}' is not a size such as 512, 1KB (1000) or 1KiB (1024)"))


def _quantity(text: str, units: Mapping[str, float], complaint: str) -> float:
    found = re.fullmatch(r"(\d{1,18}(?:\.\d+)?)\s*([a-z]*)", text.strip().lower())
    if not found or not (unit := units.get(found[2]) or units.get(found[2].removesuffix("s"))):
        raise ConfigError(complaint)
    return float(found[1]) * unit
