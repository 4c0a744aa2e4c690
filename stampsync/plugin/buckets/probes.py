"""Servers that speak one protocol differ in which conditions they obey, and ignore the rest in silence.

So each condition is tried on a hidden object before a file depends on it.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator

from stampsync.plugin.buckets.contract import Bucket, Damaged, md5_of
from stampsync.plugin.errors import NameTaken, NotReady, StampsyncError, Unreachable

_WAY_OUT = "; set trust_server = true to accept the risk"
NewKey = Callable[[], str]
"""Gives a hidden key that a sweep will find."""


class Probes:
    """Each question is put to the server once, and never to a `trusted` one."""

    def __init__(self, bucket: Bucket, trusted: bool) -> None:
        self._bucket, self.trusted = bucket, trusted
        self._answers: dict[str, bool] = {}
        self._asking = threading.Lock()

    def demand_conditional_delete(self, key: str) -> None:
        if not self._once("delete", lambda: self._try_conditional_delete(key)):
            raise StampsyncError(f"the server ignores conditional deletes, so a newer upload could be lost{_WAY_OUT}")

    def checks_whole_objects(self, new_key: NewKey) -> bool:
        """Say if a wrong MD5 is refused. Raise if an overwrite is not."""
        return self._once("whole objects", lambda: self._try_whole_objects(new_key))

    def checks_parts(self, new_key: NewKey) -> bool:
        """The same, for an upload in parts."""
        return self._once("parts", lambda: self._try_parts(new_key))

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
            raise StampsyncError(f"cannot try the server's conditional delete ({error}){_WAY_OUT}") from error

    def _try_whole_objects(self, new_key: NewKey) -> bool:
        with self._taken(new_key()) as key:
            _demand_refusal(self._bucket.put, key, b"other", md5_of(b"other"), {})
            self._bucket.purge(key)
            return _raises(Damaged, self._bucket.put, key, b"probe", md5_of(b"other"), {})

    def _try_parts(self, new_key: NewKey) -> bool:
        with self._taken(new_key()) as key, contextlib.closing(self._bucket.begin(key, {}, new_key())) as upload:
            checked = _raises(Damaged, upload.add, 1, b"probe", md5_of(b"other"))
            upload.add(1, b"other", md5_of(b"other"))
            _demand_refusal(upload.commit)
            return checked

    @contextlib.contextmanager
    def _taken(self, key: str) -> Iterator[str]:
        with contextlib.suppress(NameTaken):
            self._bucket.put(key, b"probe", md5_of(b"probe"), {})
        try:
            yield key
        finally:
            self._bucket.purge(key)


def _demand_refusal(overwrite: Callable[..., object], *arguments: object) -> None:
    if not _raises(NameTaken, overwrite, *arguments):
        raise StampsyncError(f"the server ignores create-only writes, so a file could be overwritten{_WAY_OUT}")


def _raises(kind: type[StampsyncError], request: Callable[..., object], *arguments: object) -> bool:
    try:
        request(*arguments)
    except kind:
        return True
    return False
