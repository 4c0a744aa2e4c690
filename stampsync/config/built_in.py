"""What is built in: the local backend and the `command` step. They register as any plugin does."""

from stampsync.local import LocalStore
from stampsync.plugin import Backends, ConfigError, Settings, Step, Steps, Store, hookimpl


@hookimpl
def stampsync_backends() -> Backends:
    return {"file": _open_folder}


@hookimpl
def stampsync_steps() -> Steps:
    return {"command": _command_step}


def _open_folder(url: str, settings: Settings) -> Store:
    if settings.values:
        raise ConfigError("a local folder takes no options")
    path = settings.folder.joinpath(url.removeprefix("file://"))
    return LocalStore(path, follow_links=settings.role != "source")


def _command_step(settings: Settings) -> Step:
    from stampsync.steps.command import CommandStep

    return CommandStep(settings)
