"""What is built in: the local backend, the `command` and `copy` steps, and the `command` check.

They register as any plugin does.
"""

from stampsync.local import LocalStore
from stampsync.plugin import Backends, Check, Checks, ConfigError, Settings, Step, Steps, Store, hookimpl


@hookimpl
def stampsync_backends() -> Backends:
    return {"file": _open_folder}


@hookimpl
def stampsync_steps() -> Steps:
    return {"command": _command_step, "copy": _copy_step}


@hookimpl
def stampsync_checks() -> Checks:
    return {"command": _command_check}


def _open_folder(url: str, settings: Settings) -> Store:
    if settings.values:
        raise ConfigError("a local folder takes no options")
    path = settings.folder.joinpath(url.removeprefix("file://"))
    return LocalStore(path, follow_links=settings.role != "source")


def _command_step(settings: Settings) -> Step:
    from stampsync.steps.command import CommandStep

    return CommandStep(settings)


def _copy_step(settings: Settings) -> Step:
    from stampsync.steps.copy import CopyStep

    return CopyStep(settings)


def _command_check(settings: Settings) -> Check:
    from stampsync.steps.command import CommandCheck

    return CommandCheck(settings)
