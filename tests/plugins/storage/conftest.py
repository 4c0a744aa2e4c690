import contextlib
import importlib
import json
import os
import runpy
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest

from stampsync.plugin import Payload, Settings, StampsyncError

SERVERS = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("servers.py"))))
IMITATIONS = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("imitations.py"))))
PLUGINS = {"az": "stampsync_azure", "abfss": "stampsync_azure", "s3": "stampsync_s3", "sftp": "stampsync_sftp"}


@dataclass
class Place:
    """A root on a server, with the options that reach it."""

    server: object
    url: str
    options: dict

    def write(self, path, data=b"id,name\n1,one\n", **extra):
        self.server.write(self.url, path, data, **extra)

    def files(self):
        return self.server.files(self.url)

    def through(self, port):
        url, options = self.server.through(self.url, port)
        return Place(self.server, url, self.options | options)

    def impatient(self):
        # MinIO hangs up after it refuses a probe, and the next request may already be on that connection.
        retries = {} if self.url.startswith("sftp") else {"retries": int(self.url.startswith("s3"))}
        return Place(self.server, self.url, self.options | retries)

    def toml(self, role):
        options = ", ".join(f"{key} = {json.dumps(value)}" for key, value in self.options.items())
        return f'{role} = "{self.url}"\n{role}_options = {{ {options} }}\n'


@pytest.fixture(scope="session")
def servers():
    return SERVERS


@pytest.fixture(scope="package", autouse=True)
def no_ambient_credentials(tmp_path_factory):
    """No test may find the developer's own keys, or ask a cloud for any."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "SSH_"))]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        yield


def server_fixture(kind, *arguments):
    @pytest.fixture(scope="package")
    def fixture(tmp_path_factory, no_ambient_credentials):
        with kind(tmp_path_factory.mktemp(kind.__name__), *arguments) as server:
            yield server

    return fixture


azurite, minio, moto, openssh = map(server_fixture, (SERVERS.Azurite, SERVERS.Minio, SERVERS.Moto, SERVERS.OpenSsh))
proftpd = server_fixture(SERVERS.ProFtpd)
proftpd_one_channel = server_fixture(SERVERS.ProFtpd, SERVERS.ONE_CHANNEL)
proftpd_hiding = server_fixture(SERVERS.ProFtpd, SERVERS.HIDDEN_DOT_NAMES)
proftpd_forbidding = server_fixture(SERVERS.ProFtpd, SERVERS.FORBIDDEN_DOT_NAMES)
no_folders = server_fixture(IMITATIONS.Sftp, IMITATIONS.NoFoldersSaysAbsent)
before_a_bucket = server_fixture(IMITATIONS.Sftp, IMITATIONS.RenameChangesTime, IMITATIONS.OneWayFiles)


@pytest.fixture(scope="session")
def imitations():
    return IMITATIONS


@pytest.fixture
def imitated(place, tmp_path_factory):
    """Make a new root on an SFTP server that has these quirks, each a class or the name of one."""
    with contextlib.ExitStack() as running:

        def make(*quirks, **options):
            quirks = [getattr(IMITATIONS, quirk) if isinstance(quirk, str) else quirk for quirk in quirks]
            return place(running.enter_context(IMITATIONS.Sftp(tmp_path_factory.mktemp("sftp"), *quirks)), **options)

        yield make


@pytest.fixture
def fronted(place, request):
    """Make a new root in an object store, and a front that may refuse what is asked of it."""

    def make(server, refuse=lambda request: None, **options):
        root = place(server, **options)
        front = IMITATIONS.Front(root.server, refuse)
        request.addfinalizer(front.close)
        return root.through(front.port), front

    return make


@pytest.fixture
def place(request):
    """Make a new root on a server, or on the server of that name."""

    def make(server, **options):
        server = request.getfixturevalue(server) if isinstance(server, str) else server
        return Place(server, server.place(), server.options() | options)

    return make


@pytest.fixture
def open_store():
    """Open a place, or a URL with options, through its plugin's hook."""
    stores = []

    def open_store(where, state=None, **options):
        url, options = (where, options) if isinstance(where, str) else (where.url, where.options | options)
        scheme = url.partition("://")[0]
        stores.append(
            importlib.import_module(PLUGINS[scheme]).stampsync_backends()[scheme](url, Settings(options, state=state))
        )
        return stores[-1]

    yield open_store
    for store in stores:
        store.close()


@pytest.fixture
def relayed(place, request):
    """Make a new root, and a relay that its URL and options lead through."""

    def make(server, **options):
        root = place(server, **options)
        relay = SERVERS.Relay(root.server)
        request.addfinalizer(relay.close)
        return root.through(relay.port), relay

    return make


@pytest.fixture
def deliver():
    """Stage and publish one file, as the engine does."""

    def deliver(store, path, data):
        with store.as_destination("0123abcd", 1) as destination:
            staged = destination.stage(path, Payload([data], len(data), "blake3", 1_700_000_000 * 10**9, 0o664))
            try:
                destination.publish(staged, path)
            except StampsyncError:
                destination.discard(staged)
                raise
            destination.flush()

    return deliver


@pytest.fixture
def feed(site):
    """Configure one feed between two places. Either may be the name of a local folder."""

    def configure(source, destination, settings=""):
        ends = {"source": source, "destination": destination}
        lines = [f'{role} = "{end}"\n' if isinstance(end, str) else end.toml(role) for role, end in ends.items()]
        site.config(f'[[feed]]\nname = "sales"\n{"".join(lines)}{settings}\n')

    return configure
