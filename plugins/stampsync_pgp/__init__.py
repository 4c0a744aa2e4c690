"""OpenPGP through GnuPG: `decrypt` for a feed, and `encrypt_to` for the `copy` step."""

from stampsync.plugin import Ciphers, Decrypter, Encrypter, Settings, hookimpl, needs_extra


@hookimpl
def stampsync_ciphers() -> Ciphers:
    return {"decrypt": _decrypter, "encrypt_to": _encrypter}


def _decrypter(settings: Settings) -> Decrypter:
    with needs_extra("pgp"):
        from stampsync_pgp.decrypt import PgpDecrypter
    return PgpDecrypter(settings)


def _encrypter(settings: Settings) -> Encrypter:
    with needs_extra("pgp"):
        from stampsync_pgp.encrypt import PgpEncrypter
    return PgpEncrypter(settings)
