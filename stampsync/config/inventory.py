"""Which plugins are installed."""

import re
from importlib import metadata

from msgspec import Struct

from stampsync.config.registry import KINDS, Registry


class Installed(Struct):
    name: str
    package: str
    backends: list[str]
    notifiers: list[str]
    steps: list[str]
    checks: list[str]
    ciphers: list[str]
    missing_extras: list[str]
    error: str | None


def installed_plugins() -> list[Installed]:
    registry, found = Registry(), []
    for plugin in registry.plugins():
        point = registry.entry_points.get(plugin.name)
        package = point.dist if point and point.dist else metadata.distribution("stampsync")
        extras = [plugin.name, *(["postgres"] if plugin.name == "tables" else [])]
        found.append(
            Installed(
                plugin.name,
                f"{package.name} {package.version}",
                **{kind: list(plugin.provides.get(kind, ())) for kind in KINDS},
                missing_extras=[extra for extra in extras if _lacks(package, extra)],
                error=plugin.error,
            )
        )
    return found


def _lacks(package: metadata.Distribution, extra: str) -> bool:
    needs = (line for line in package.requires or () if re.search(rf"extra == ['\"]{re.escape(extra)}['\"]", line))
    return any(not list(metadata.distributions(name=re.split(r"[^\w.-]", line)[0])) for line in needs)
