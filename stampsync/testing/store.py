"""Listing, describing and reading."""

import pytest

from stampsync.plugin import Absent, Unreachable
from stampsync.testing.subject import Subject, noise


class StoreSuite:
    def test_a_new_root_lists_nothing(self, subject: Subject) -> None:
        assert list(subject.store.list("")) == []

    def test_a_listing_holds_one_level_and_hidden_names(self, subject: Subject) -> None:
        for path in ("a.csv", ".hidden", "sub/b.csv", "sub/deep/c.csv", "sub2/d.csv"):
            subject.write(path, b"123")
        top = sorted((entry.path, entry.kind) for entry in subject.store.list(""))
        assert top == [(".hidden", "file"), ("a.csv", "file"), ("sub", "folder"), ("sub2", "folder")]
        assert sorted(entry.path for entry in subject.store.list("sub")) == ["sub/b.csv", "sub/deep"]

    def test_a_long_listing_is_whole(self, subject: Subject) -> None:
        paths = [f"{number:05}.csv" for number in range(subject.many)]
        for path in paths:
            subject.write(path, b"1")
        assert sorted(entry.path for entry in subject.store.list("")) == paths

    def test_stat_agrees_with_the_listing(self, subject: Subject) -> None:
        subject.write("sub/a.csv", b"12345")
        listed, file, folder = subject.entry("sub/a.csv"), subject.store.stat("sub/a.csv"), subject.store.stat("sub")
        assert file is not None
        assert folder is not None
        assert (file.path, file.kind, file.size, file.identity) == ("sub/a.csv", "file", 5, listed.identity)
        assert (listed.size, folder.kind) == (5, "folder")

    def test_identity_follows_the_content(self, subject: Subject) -> None:
        subject.write("a.csv", b"old")
        before = subject.entry("a.csv").identity
        assert subject.entry("a.csv").identity == before
        subject.write("a.csv", b"newer")
        assert subject.entry("a.csv").identity != before

    def test_what_is_not_there_is_absent(self, subject: Subject) -> None:
        subject.write("abc.csv", b"1")
        assert subject.store.stat("abc") is None
        assert subject.store.stat("no/such.csv") is None
        with pytest.raises(Absent):
            list(subject.store.read("abc"))
        with pytest.raises(Absent):
            list(subject.store.list("abc"))

    def test_any_name_and_size_is_read_exactly(self, subject: Subject) -> None:
        files = {name: ascii(name).encode() for name in subject.names} | {"empty": b"", "large": noise(subject.large)}
        for path, data in files.items():
            subject.write(path, data)
        assert subject.files() == files
        assert [b"".join(reply()) for reply in subject.store.read_all(list(files))] == list(files.values())

    def test_it_connects_again_after_close(self, subject: Subject) -> None:
        subject.write("a.csv", b"1")
        assert subject.files() == {"a.csv": b"1"}
        subject.store.close()
        assert subject.files() == {"a.csv": b"1"}

    def test_cannot_reach_is_never_absent(self, subject: Subject) -> None:
        if not (store := subject.unreachable):
            pytest.skip("the subject has no unreachable store")
        with pytest.raises(Unreachable):
            list(store.list(""))
        with pytest.raises(Unreachable):
            store.stat("a.csv")
        with pytest.raises(Unreachable):
            list(store.read("a.csv"))
