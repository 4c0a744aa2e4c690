"""The suite passes a sound backend, and catches each deliberate flaw."""

import contextlib
import itertools
import threading
from functools import partial

import pytest

from stampsync.plugin import Absent, Backend, Entry, NameTaken, NotReady, Unreachable
from stampsync.testing import BackendSuite, Subject


class Sound(Backend):
    location = "memory://"

    def __init__(self, up=True):
        self.up, self.held, self.versions, self.lock = up, {}, itertools.count(), threading.RLock()

    @property
    def files(self):
        if not self.up:
            raise Unreachable("down")
        return self.held

    def write(self, path, data):
        self.files[path] = (str(next(self.versions)), data)

    def list(self, folder):
        prefix = folder and f"{folder}/"
        names = {path.removeprefix(prefix).split("/")[0] for path in self.files if path.startswith(prefix)}
        if folder and not names:
            raise Absent(folder)
        return iter([self.stat(prefix + name) for name in sorted(names)])

    def stat(self, path):
        if path in self.files:
            return Entry(path, "file", len(self.files[path][1]), identity=self.files[path][0])
        return Entry(path, "folder") if any(name.startswith(f"{path}/") for name in self.files) else None

    def read(self, path):
        if path not in self.files:
            raise Absent(path)
        yield self.files[path][1]

    def read_claimed(self, claim):
        self.check(claim)
        return self.read(claim.entry.path)

    def check(self, claim):
        if (now := self.stat(claim.entry.path)) and now.identity != claim.entry.identity:
            raise NotReady("replaced")

    def remove(self, claim):
        self.check(claim)
        self.files.pop(claim.entry.path, None)

    def stage(self, path, payload):
        return b"".join(payload)

    def publish(self, staged, path):
        with self.lock:
            if path in self.files:
                raise NameTaken(path)
            self.write(path, staged)

    def discard(self, staged):
        pass


class Overwrites(Sound):
    def publish(self, staged, path):
        self.write(path, staged)


class LooksBeforeItWrites(Sound):
    together = threading.Barrier(2, timeout=5)

    def publish(self, staged, path):
        if path in self.files:
            raise NameTaken(path)
        with contextlib.suppress(threading.BrokenBarrierError):
            self.together.wait()
        self.write(path, staged)


class WritesInPlace(Sound):
    def stage(self, path, payload):
        data = b""
        for chunk in payload:
            self.write(path, data := data + chunk)
        return self.files.pop(path)[1]


class SwallowsErrors(Sound):
    def stage(self, path, payload):
        with contextlib.suppress(NotReady):
            return b"".join(payload)


class Truncates(Sound):
    def stage(self, path, payload):
        return b"".join(payload)[:-1]


class NeverSweeps(Sound):
    def stage(self, path, payload):
        self.write(f".{path}", data := b"".join(payload))
        return data

    def publish(self, staged, path):
        super().publish(staged, path)
        del self.files[f".{path}"]


class RemovesAnyVersion(Sound):
    def remove(self, claim):
        self.files.pop(claim.entry.path, None)


class RemovesAnyVersionInABatch(Sound):
    def remove_all(self, claims):
        return (partial(self.files.pop, claim.entry.path) for claim in claims)


class OverwritesInABatch(Sound):
    def publish_all(self, copies):
        return (partial(self.write, path, staged) for staged, path in copies)


class ReadsAnyVersion(Sound):
    def read_claimed(self, claim):
        return self.read(claim.entry.path)


class ListsOnePage(Sound):
    def list(self, folder):
        return itertools.islice(super().list(folder), 20)


class CallsDownAbsent(Sound):
    def stat(self, path):
        with contextlib.suppress(Unreachable):
            return super().stat(path)


def subject_of(kind):
    return Subject(store := kind(), store.write, unreachable=kind(up=False), large=2 << 20)


class TestSound(BackendSuite):
    @pytest.fixture
    def subject(self):
        return subject_of(Sound)


@pytest.mark.parametrize(
    ("kind", "test", "arguments"),
    [
        (Overwrites, "test_a_taken_name_is_left_alone_and_the_copy_can_take_another", [b"data"]),
        (LooksBeforeItWrites, "test_one_of_several_racing_publishes_wins", [b"data"]),
        (WritesInPlace, "test_a_failure_in_mid_write_shows_nothing", [b"data" * 10]),
        (SwallowsErrors, "test_a_source_of_the_wrong_size_is_not_staged", [b"data", 1]),
        (Truncates, "test_a_copy_is_unseen_until_it_is_published", [b"data"]),
        (NeverSweeps, "test_a_sweep_takes_what_its_owner_left_and_no_more", [b"data"]),
        (RemovesAnyVersion, "test_a_file_replaced_before_removal_survives", []),
        (RemovesAnyVersionInABatch, "test_a_batch_answers_for_each_of_its_files", []),
        (OverwritesInABatch, "test_a_batch_answers_for_each_of_its_names", []),
        (ReadsAnyVersion, "test_a_file_replaced_after_listing_is_not_ready", [False]),
        (ListsOnePage, "test_a_long_listing_is_whole", []),
        (CallsDownAbsent, "test_cannot_reach_is_never_absent", []),
    ],
)
def test_a_flaw_fails_the_test_that_is_meant_for_it(kind, test, arguments):
    run = getattr(BackendSuite(), test)
    run(subject_of(Sound), *arguments)
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        run(subject_of(kind), *arguments)
