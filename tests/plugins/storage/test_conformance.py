"""Every backend that ships passes the suite."""

import pytest

from stampsync.local import LocalStore
from stampsync.testing import BackendSuite, DestinationSuite, SourceSuite, StoreSuite, Subject


@pytest.fixture
def subject_on(place, open_store, servers):
    def make(server, trust_server=False, **limits):
        root = place(server)
        down = open_store(root.through(servers.free_port()).impatient())
        return Subject(open_store(root, trust_server=trust_server), root.write, unreachable=down, **limits)

    return make


class TestLocal(BackendSuite):
    test_cannot_reach_is_never_absent = None  # It has no server.

    @pytest.fixture
    def subject(self, site):
        return Subject(LocalStore(site.landing), site.land)


@pytest.mark.servers
class TestAzurite(BackendSuite):
    @pytest.fixture
    def subject(self, subject_on):
        return subject_on("azurite")


@pytest.mark.servers
class TestOpenSsh(BackendSuite):
    @pytest.fixture
    def subject(self, subject_on):
        return subject_on("openssh", many=1010, names=[*Subject.names, "caf\udce9", "back\\slash"])


@pytest.mark.servers
class TestMinio(StoreSuite, DestinationSuite):
    @pytest.fixture
    def subject(self, subject_on):
        return subject_on("minio", many=1010)


@pytest.mark.servers
class TestMinioAsSourceOnTrust(SourceSuite):
    @pytest.fixture
    def subject(self, subject_on):
        return subject_on("minio", trust_server=True)


@pytest.mark.servers
class TestMoto(BackendSuite):
    test_one_of_several_racing_publishes_wins = None  # moto tests a condition, and then writes, with no lock.

    @pytest.fixture
    def subject(self, subject_on):
        return subject_on("moto", names=[name for name in Subject.names if "\n" not in name])
