"""Servers that speak one protocol differ in which conditions they obey, and ignore the rest in silence.

So each condition is tried on a hidden object before a file depends on it. The keys of those objects are always the
same, so that they do not pile up where nothing may be deleted.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator

from stampsync.plugin.buckets.contract import Bucket, Damaged, Upload, md5_of
from stampsync.plugin.errors import NameTaken, NotReady, StampsyncError, Unreachable

_WAY_OUT = "; set trust_server = true to accept the risk"


class FallsShort(StampsyncError):
    """The server did not pass a trial, or did not allow it."""

    def __init__(self, risk: str) -> None:
        super().__init__(risk + _WAY_OUT)
        self.risk = risk


class Probes:
    """Each question is put to the server once, and never to a `trusted` one. Hidden keys start with `scratch`."""

    def __init__(self, bucket: Bucket, trusted: bool) -> None:
        self._bucket, self.trusted = bucket, trusted
        self._answers: dict[str, bool] = {}
        self._asking = threading.Lock()

    def demand_conditional_delete(self, scratch: str) -> None:
        if not self._once("delete", lambda: self._try_conditional_delete(f"{scratch}probe")):
            raise FallsShort("the server ignores conditional deletes, so a newer upload could be lost")

    def checks_whole_objects(self, scratch: str) -> bool:
        """Say if a wrong MD5 is refused. Raise if an overwrite is not."""
        return self._once("whole objects", lambda: self._try_whole_objects(f"{scratch}probe"))

    def checks_parts(self, scratch: str) -> bool:
        """The same, for an upload in parts."""
        return self._once("parts", lambda: self._try_parts(f"{scratch}probe"))

    def _once(self, question: str, probe: Callable[[], bool]) -> bool:
        with self._asking:
            if question not in self._answers:
                self._answers[question] = self.trusted or probe()
            return self._answers[question]

    def _try_conditional_delete(self, key: str) -> bool:
        try:
            with self._taken(key):
                return _raises(NotReady, self._bucket.delete, key, '"0x0"')
        except Unreachable:
            raise
        except StampsyncError as error:
            raise FallsShort(f"cannot try the server's conditional delete ({error})") from error

    def _try_whole_objects(self, key: str) -> bool:
        with self._taken(key):
            _demand_refusal(self._bucket.put, key, b"other", md5_of(b"other"), {})
        with contextlib.suppress(NameTaken):  # An earlier trial's damaged object was accepted.
            if _raises(Damaged, self._bucket.put, f"{key}2", b"probe", md5_of(b"other"), {}):
                return True
        try_to_purge(self._bucket, f"{key}2")
        return False

    def _try_parts(self, key: str) -> bool:
        with (
            self._taken(key),
            contextlib.closing(self._bucket.begin(key, {}, f"{key}-parts")) as upload,
            contextlib.suppress(NameTaken),
        ):
            checked = _refuses_damage(upload)
            upload.add(1, b"other", md5_of(b"other"))
            _demand_refusal(upload.commit)
            return checked
        # An immutable container refuses even the parts for a name that is taken.
        with contextlib.closing(self._bucket.begin(f"{key}2", {}, f"{key}-parts")) as upload:
            return _refuses_damage(upload)

    @contextlib.contextmanager
    def _taken(self, key: str) -> Iterator[None]:
        with contextlib.suppress(NameTaken):
            self._bucket.put(key, b"probe", md5_of(b"probe"), {})
        try:
            yield
        finally:
            try_to_purge(self._bucket, key)


def try_to_purge(bucket: Bucket, key: str) -> bool:
    """Say if a hidden object of ours is gone. One that must stay is no reason to stop a feed."""
    try:
        bucket.purge(key)
    except Unreachable:
        raise
    except StampsyncError:
        return False
    return True


def _refuses_damage(upload: Upload) -> bool:
    return _raises(Damaged, upload.add, 1, b"probe", md5_of(b"other"))


def _demand_refusal(overwrite: Callable[..., object], *arguments: object) -> None:
    if not _raises(NameTaken, overwrite, *arguments):
        raise FallsShort("the server ignores create-only writes, so a file could be overwritten")


def _raises(kind: type[StampsyncError], request: Callable[..., object], *arguments: object) -> bool:
    try:
        request(*arguments)
    except kind:
        return True
    return False
