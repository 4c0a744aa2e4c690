"""Every backend that ships passes the suite."""

import pytest

from stampsync.local import LocalStore
from stampsync.testing import BackendSuite, DestinationSuite, SourceSuite, StoreSuite, Subject


@pytest.fixture
def subject_on(place, open_store, servers, tmp_path):
    def make(server, trust_server=False, **limits):
        root = place(server)
        down = open_store(root.through(servers.free_port()).impatient())
        return Subject(open_store(root, tmp_path, trust_server=trust_server), root.write, unreachable=down, **limits)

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
class TestOtherSftpServers(BackendSuite):
    """Where a test asks for the very thing that a server lacks, test_kills.py shows that files move all the same."""

    LACKS = {
        "no_folders": ["unseen_until_it_is_published", "sweep_takes_what_its_owner_left"],  # They need new folders.
        "before_a_bucket": ["released_file_is_where", "finishes_a_claim_that_was_left"],  # They compare mtimes.
        "proftpd_hiding": ["one_level_and_hidden_names", "sweep_takes_what_its_owner_left"],  # They list a dot name.
    }

    @pytest.fixture(params=["proftpd", "proftpd_one_channel", *LACKS])
    def subject(self, subject_on, request):
        server = request.param
        if any(words in request.function.__name__ for words in self.LACKS.get(server, ())):
            pytest.skip("the server lacks what this test asks for")
        names = [name for name in Subject.names if server != "no_folders" or "/" not in name]
        return subject_on(server, large=5 << 20, names=names)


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
