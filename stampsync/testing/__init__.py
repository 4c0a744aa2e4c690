"""The conformance suite for backends. Inherit it, and write one fixture::

class TestMyBackend(BackendSuite):
    @pytest.fixture
    def subject(self):
        return Subject(store=..., write=...)
"""

import pytest

pytest.register_assert_rewrite("stampsync.testing.destination", "stampsync.testing.source", "stampsync.testing.store")

from stampsync.testing.destination import DestinationSuite  # noqa: E402 (asserts are rewritten on import)
from stampsync.testing.source import SourceSuite  # noqa: E402
from stampsync.testing.store import StoreSuite  # noqa: E402
from stampsync.testing.subject import Subject  # noqa: E402

__all__ = ["BackendSuite", "DestinationSuite", "SourceSuite", "StoreSuite", "Subject"]


class BackendSuite(StoreSuite, SourceSuite, DestinationSuite):
    """All the tests, for a backend that is both a source and a destination."""
