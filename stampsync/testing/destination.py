"""A final name shows a whole, verified copy or nothing, and is never overwritten."""

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest

from stampsync.plugin import NameTaken, NotReady, Payload, Unreachable, checksum_of
from stampsync.testing.subject import OWNER, Subject, noise, payload_of, pieces


class DestinationSuite:
    @pytest.fixture(params=["small", "large"])
    def data(self, request: pytest.FixtureRequest, subject: Subject) -> bytes:
        return noise(subject.large if request.param == "large" else 1000)

    def test_a_copy_is_unseen_until_it_is_published(self, subject: Subject, data: bytes) -> None:
        payload = payload_of(data)
        with subject.store.as_destination(OWNER, 1) as destination:
            staged = destination.stage("new/folder/a.csv", payload)
            assert payload.checksum == checksum_of([data], "blake3")
            destination.flush()
            assert subject.files(hidden=False).keys() == set()
            destination.publish(staged, "new/folder/a.csv")
            destination.flush()
        assert subject.files(hidden=False) == {"new/folder/a.csv": data}
        subject.store.sweep(OWNER)
        assert (subject.files(), subject.leftovers()) == ({"new/folder/a.csv": data}, [])

    def test_a_batch_of_odd_names_and_an_empty_file(self, subject: Subject) -> None:
        files = {name: ascii(name).encode() for name in subject.names} | {"empty": b""}
        with subject.store.as_destination(OWNER, len(files)) as destination:
            batch = {path: destination.stage(path, payload_of(data)) for path, data in files.items()}
            destination.flush()
            for path, staged in batch.items():
                destination.publish(staged, path)
            destination.flush()
        assert subject.files() == files

    def test_a_batch_answers_for_each_of_its_names(self, subject: Subject) -> None:
        subject.write("b", b"first")
        with subject.store.as_destination(OWNER, 3) as destination:
            copies = [(destination.stage(path, payload_of(path.encode())), path) for path in "abc"]
            destination.flush()
            for (_, path), published in zip(copies, destination.publish_all(copies), strict=True):
                with pytest.raises(NameTaken) if path == "b" else contextlib.nullcontext():
                    published()
            destination.discard(copies[1][0])
        assert subject.files() == {"a": b"a", "b": b"first", "c": b"c"}

    def test_a_taken_name_is_left_alone_and_the_copy_can_take_another(self, subject: Subject, data: bytes) -> None:
        subject.write("a.csv", b"first")
        subject.write("a_v2.csv", b"second")
        with subject.store.as_destination(OWNER, 1) as destination:
            staged = destination.stage("a.csv", payload_of(data))
            for taken in ("a.csv", "a_v2.csv"):
                with pytest.raises(NameTaken):
                    destination.publish(staged, taken)
            destination.publish(staged, "a_v3.csv")
        assert subject.files() == {"a.csv": b"first", "a_v2.csv": b"second", "a_v3.csv": data}

    def test_a_name_that_holds_the_same_bytes_is_taken_too(self, subject: Subject, data: bytes) -> None:
        with subject.store.as_destination(OWNER, 2) as destination:
            destination.publish(destination.stage("a.csv", payload_of(data)), "a.csv")
            staged = destination.stage("a.csv", payload_of(data))
            with pytest.raises(NameTaken):
                destination.publish(staged, "a.csv")
            destination.secure("a.csv")
            destination.discard(staged)
            destination.flush()
        assert subject.files() == {"a.csv": data}

    def test_a_name_taken_after_staging_is_left_alone(self, subject: Subject, data: bytes) -> None:
        with subject.store.as_destination(OWNER, 1) as destination:
            staged = destination.stage("a.csv", payload_of(data))
            subject.write("a.csv", b"first")
            with pytest.raises(NameTaken):
                destination.publish(staged, "a.csv")
            try:
                destination.publish(staged, "a_v2.csv")
                second = {"a_v2.csv": data}
            except NotReady:  # An upload in parts may be tied to its first name. A later pass sends it again.
                destination.discard(staged)
                second = {}
        assert subject.files() == {"a.csv": b"first"} | second

    def test_one_of_several_racing_publishes_wins(self, subject: Subject, data: bytes) -> None:
        racers = 4
        gate = threading.Barrier(racers, timeout=120)

        def race(tail: bytes) -> bytes | None:
            with subject.store.as_destination(OWNER, 1) as destination:
                try:
                    staged = destination.stage("a.csv", payload_of(data + tail))
                finally:
                    gate.wait()
                with contextlib.suppress(NameTaken):
                    destination.publish(staged, "a.csv")
                    return tail
                destination.discard(staged)
                return None

        with ThreadPoolExecutor(racers) as threads:
            winners = [tail for tail in threads.map(race, [b"%d" % racer for racer in range(racers)]) if tail]
        assert len(winners) == 1
        assert subject.files() == {"a.csv": data + winners[0]}

    def test_a_failure_in_mid_write_shows_nothing(self, subject: Subject, data: bytes) -> None:
        def cut() -> Iterator[bytes]:
            yield from pieces(data[:-10])
            raise Unreachable("the source was cut off")

        with subject.store.as_destination(OWNER, 2) as destination:
            with pytest.raises(Unreachable, match="the source was cut off"):
                destination.stage("a.csv", Payload(cut(), len(data), "blake3"))
            assert subject.files().keys() == set()
            destination.publish(destination.stage("a.csv", payload_of(b"retry")), "a.csv")
        assert subject.files() == {"a.csv": b"retry"}

    @pytest.mark.parametrize("error", [-1, 1], ids=["grew", "shrank"])
    def test_a_source_of_the_wrong_size_is_not_staged(self, subject: Subject, data: bytes, error: int) -> None:
        with subject.store.as_destination(OWNER, 1) as destination, pytest.raises(NotReady):
            destination.stage("a.csv", Payload(pieces(data), len(data) + error, "blake3"))
        assert subject.files().keys() == set()

    def test_a_discarded_copy_leaves_nothing(self, subject: Subject, data: bytes) -> None:
        with subject.store.as_destination(OWNER, 1) as destination:
            destination.discard(destination.stage("a.csv", payload_of(data)))
        assert subject.files().keys() == set()

    def test_a_sweep_takes_what_its_owner_left_and_no_more(self, subject: Subject, data: bytes) -> None:
        subject.write(".mounted", b"1")
        with subject.store.as_destination("feedbeef", 1) as other, contextlib.ExitStack() as killed:
            in_progress = other.stage("sub/b.csv", payload_of(data))
            killed.enter_context(subject.store.as_destination(OWNER, 1)).stage("sub/a.csv", payload_of(data))
            subject.store.sweep(OWNER)
            other.publish(in_progress, "sub/b.csv")
            assert subject.files() == {".mounted": b"1", "sub/b.csv": data}
