"""Only the bytes that were read may be removed."""

import contextlib
import datetime as dt
import threading

import pytest

from stampsync.plugin import Absent, NameTaken, NotReady, StampsyncError, hideout_date, landed_path, new_hideout
from stampsync.testing.subject import Subject, noise

_DATE = dt.date(2024, 1, 15)


class SourceSuite:
    def test_claimed_files_are_read_and_removed(self, subject: Subject) -> None:
        files = {name: ascii(name).encode() for name in subject.names} | {"empty": b"", "large": noise(subject.large)}
        for path, data in (files | {"other": b"stays"}).items():
            subject.write(path, data)
        entries, hideout = {entry.path: entry for entry in subject.entries()}, new_hideout(_DATE)
        with subject.store.as_source() as source:
            claims = {path: source.claim(entries[path], hideout) for path in files}
            assert {path: b"".join(source.read_claimed(claim)) for path, claim in claims.items()} == files
            source.flush()
            for claim in claims.values():
                source.remove(claim)
            source.flush()
        assert subject.files() == {"other": b"stays"}
        assert subject.leftovers() == []

    def test_a_batch_answers_for_each_of_its_files(self, subject: Subject) -> None:
        for path in "abcd":
            subject.write(path, path.encode())
        wanted, claims = [(subject.entry(path), new_hideout(_DATE)) for path in "abcd"], []
        subject.write("b", b"replaced before the claim")
        with subject.store.as_source() as source:
            for (entry, _), claimed in zip(wanted, source.claim_all(wanted), strict=True):
                with pytest.raises(NotReady) if entry.path == "b" else contextlib.nullcontext():
                    data = b"".join(source.read_claimed(claim := claimed()))
                    claims += [claim] if data == entry.path.encode() else []
            subject.write("c", b"replaced before the removal")
            for removed in source.remove_all(claims):
                with contextlib.suppress(NotReady):
                    removed()
        assert subject.files() == {"b": b"replaced before the claim", "c": b"replaced before the removal"}

    def test_a_batch_that_is_given_up_leaves_the_rest_where_it_was(self, subject: Subject) -> None:
        files = {path: path.encode() for path in "abc"}
        for path, data in files.items():
            subject.write(path, data)
        wanted = [(subject.entry(path), new_hideout(_DATE)) for path in files]
        with subject.store.as_source() as source, contextlib.closing(source.claim_all(wanted)) as claims:
            source.release(next(claims)())
        assert (subject.files(), subject.leftovers()) == (files, [])

    def test_a_released_file_is_where_the_sender_left_it(self, subject: Subject) -> None:
        subject.write("sub/a.csv", b"old")
        entry = subject.entry("sub/a.csv")
        with subject.store.as_source() as source:
            source.release(source.claim(entry, new_hideout(_DATE)))
        assert subject.files() == {"sub/a.csv": b"old"}
        assert subject.entry("sub/a.csv").identity == entry.identity
        assert subject.leftovers() == []

    def test_a_kept_source_is_not_touched(self, subject: Subject) -> None:
        subject.write("a.csv", b"old")
        with subject.store.as_source() as source:
            claim = source.claim(subject.entry("a.csv"), None)
            assert b"".join(source.read_claimed(claim)) == b"old"
            assert subject.files() == {"a.csv": b"old"}

    @pytest.mark.parametrize("keep", [False, True], ids=["moved", "kept"])
    def test_a_file_replaced_after_listing_is_not_ready(self, subject: Subject, keep: bool) -> None:
        subject.write("a.csv", b"old")
        entry = subject.entry("a.csv")
        subject.write("a.csv", b"newer")
        with subject.store.as_source() as source, pytest.raises(NotReady):
            list(source.read_claimed(source.claim(entry, None if keep else new_hideout(_DATE))))
        assert list(subject.files().values()) == [b"newer"]

    def test_a_file_replaced_in_mid_read_is_never_a_mixture(self, subject: Subject) -> None:
        subject.write("a.csv", old := noise(subject.large))
        sender = threading.Thread(target=subject.write, args=["a.csv", noise(subject.large + 1, seed=1)])
        with subject.store.as_source() as source, contextlib.suppress(StampsyncError):
            chunks = source.read_claimed(source.claim(subject.entry("a.csv"), None))
            first = bytes(next(chunks))
            sender.start()
            sender.join(3)  # Some servers make a writer wait for readers.
            is_the_old_file = first + b"".join(chunks) == old
            assert is_the_old_file
        sender.join()

    def test_a_file_replaced_before_removal_survives(self, subject: Subject) -> None:
        subject.write("a.csv", b"old")
        with subject.store.as_source() as source:
            claim = source.claim(subject.entry("a.csv"), new_hideout(_DATE))
            assert b"".join(source.read_claimed(claim)) == b"old"
            subject.write("a.csv", b"new")
            with contextlib.suppress(NotReady):
                source.remove(claim)
        assert subject.files() == {"a.csv": b"new"}

    def test_a_release_never_replaces_a_newer_file(self, subject: Subject) -> None:
        subject.write("a.csv", b"old")
        with subject.store.as_source() as source:
            claim = source.claim(subject.entry("a.csv"), new_hideout(_DATE))
            subject.write("a.csv", b"new")
            with contextlib.suppress(NameTaken):
                source.release(claim)
        assert subject.files() == {"a.csv": b"new"} | ({claim.hidden_at: b"old"} if claim.hidden_at else {})

    def test_a_file_that_is_gone_is_no_error_to_remove_and_cannot_be_read(self, subject: Subject) -> None:
        subject.write("a.csv", b"old")
        entry = subject.entry("a.csv")
        with subject.store.as_source() as source:
            source.remove(claim := source.claim(entry, new_hideout(_DATE)))
            source.remove(claim)
            with pytest.raises((Absent, NotReady)):
                list(source.read_claimed(source.claim(entry, new_hideout(_DATE))))

    def test_hideouts_are_listed_first_and_oldest_first(self, subject: Subject) -> None:
        hideouts = [new_hideout(_DATE) for _ in range(5)]
        for hideout in hideouts:
            subject.write("!.csv", hideout.encode())
            with subject.store.as_source() as source:
                hides = source.claim(subject.entry("!.csv"), hideout).hidden_at
        subject.write("!.csv", b"newest")
        assert [entry.path for entry in subject.store.list("")] == [*(hideouts if hides else []), "!.csv"]

    def test_the_next_run_finishes_a_claim_that_was_left(self, subject: Subject) -> None:
        subject.write("sub/a.csv", b"old")
        landed = subject.entry("sub/a.csv")
        with subject.store.as_source() as source:
            source.claim(landed, new_hideout(_DATE))
        (left,) = (entry for entry in subject.entries() if entry.kind == "file")
        assert (landed_path(left.path), left.identity) == (landed.path, landed.identity)
        with subject.store.as_source() as source:
            claim = source.claim(left, new_hideout(_DATE))
            assert b"".join(source.read_claimed(claim)) == b"old"
            source.remove(claim)
            if hideout_date(left.path.split("/")[-2]):
                source.tidy(left.path.rpartition("/")[0])
        assert (subject.files(), subject.leftovers()) == ({}, [])
