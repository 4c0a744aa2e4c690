"""The config file, and the environment variables that it names."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from stampsync.plugin import ConfigError, explain
from stampsync.plugin.text import url_part

DEFAULT_NAME = "stampsync.toml"
_LARGEST = 16 << 20
_SHORTEST_SECRET = 6


def find_config(given: str | os.PathLike[str] | None) -> Path | None:
    chosen = given or os.environ.get("STAMPSYNC_CONFIG") or (DEFAULT_NAME if os.path.lexists(DEFAULT_NAME) else None)
    if chosen is None:
        return None
    path = Path(os.path.expanduser(chosen))
    return Path(os.path.realpath(path.parent), path.name)


def read_document(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST + 1)
        if len(data) > _LARGEST:
            raise ConfigError(f"it is over {_LARGEST >> 20} MiB")
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read it: {explain(error)}") from None
    except UnicodeDecodeError:
        raise ConfigError("it is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise ConfigError("its tables or lists are nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"it is not valid TOML: {error}") from None


class Environment:
    """Fills in `${NAME}`, and remembers the values that may be secrets."""

    def __init__(self) -> None:
        self.secrets: set[str] = set()

    def fill(self, value: Any, *, secret: bool) -> Any:
        if isinstance(value, str):
            return re.sub(r"\$(\$?)\{([A-Za-z_]\w*)\}", lambda found: self._look_up(found, secret), value)
        if isinstance(value, list):
            return [self.fill(item, secret=secret) for item in value]
        if isinstance(value, dict):
            return {key: self.fill(item, secret=secret) for key, item in value.items()}
        return value

    def _look_up(self, found: re.Match[str], secret: bool) -> str:
        if found[1]:
            return found[0][1:]
        if not (value := os.environ.get(found[2])):  # Left empty, "${ROOT}/landing" would name another folder.
            raise ConfigError(f"the environment variable {found[2]} is not set, or is empty")
        if secret and len(value) >= _SHORTEST_SECRET:
            self.secrets.add(value)
        return url_part(found.string[: found.start()], value, found.string[found.end() :])
