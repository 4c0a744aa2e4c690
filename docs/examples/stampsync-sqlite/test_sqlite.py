import uuid

import pytest
from stampsync_sqlite import Database

from stampsync.plugin import Settings
from stampsync.testing import BackendSuite, Subject


class TestDatabase(BackendSuite):
    @pytest.fixture
    def subject(self, tmp_path):
        (tmp_path / "files.db").touch()
        store = Database("sqlite://files.db", Settings(folder=tmp_path))

        def write(path, data):
            store.query("REPLACE INTO files VALUES (?, ?, ?)", path, uuid.uuid4().hex, data)

        return Subject(store, write, unreachable=Database("sqlite://absent.db", Settings(folder=tmp_path)), large=10**6)
