"""SFTP servers: `sftp://user@host:port/path`."""

from stampsync.plugin import Backends, Settings, Store, hookimpl, needs_extra


@hookimpl
def stampsync_backends() -> Backends:
    return {"sftp": _open}


def _open(url: str, settings: Settings) -> Store:
    with needs_extra("sftp"):
        from stampsync_sftp.store import SftpStore
    return SftpStore(url, settings)
