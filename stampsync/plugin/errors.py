"""Errors, sorted by what the caller should do about them."""

import contextlib
from collections.abc import Iterator


class StampsyncError(Exception):
    """A failure whose message is fit to show. Raised for one file, it fails that file alone."""


class ConfigError(StampsyncError):
    """A setting or argument is wrong. Nothing has been touched."""


class PluginError(StampsyncError):
    """A plugin cannot be loaded. Only the feeds that use it stop."""


class LedgerError(StampsyncError):
    """The ledger cannot be read or written, so nothing more may be moved."""


class Unreachable(StampsyncError):
    """A whole store or server cannot be reached. Its feed stops, and nothing counts as absent."""


class Absent(StampsyncError):
    """The store answered, and it has no such file or folder."""


class NotReady(StampsyncError):
    """The file is being written, or is no longer the version that was listed. A later pass takes it."""


class NameTaken(StampsyncError):
    """A final name is in use, and was left as it is."""


class Unreadable(StampsyncError):
    """The file is damaged or past a limit, so trying again would not help."""


def explain(error: BaseException) -> str:
    """Say what went wrong in one line, without Python's wrapping."""
    if isinstance(error, StampsyncError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return f"{type(error).__name__}: {error}"


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise PluginError(
            f"the '{extra}' extra is not installed (no module {error.name}); "
            f"in the stampsync checkout, run: pip install '.[{extra}]'"
        ) from error
