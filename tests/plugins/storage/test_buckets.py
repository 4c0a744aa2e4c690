"""Object stores: odd keys, servers that ignore conditions, and a bad line."""

import gzip
import random
import re
import threading

import pytest

from stampsync.plugin import Claim, NameTaken, NotReady, Payload, StampsyncError, Unreachable

pytestmark = pytest.mark.servers
LARGE = random.Random(0).randbytes(9 << 20)
sizes = pytest.mark.parametrize("data", [b"small file", LARGE], ids=["small", "large"])
checking = pytest.mark.parametrize("server", ["azurite", "minio"])


@pytest.fixture(params=["libcurl", "sdk"])
def either_way(request, monkeypatch):
    """Behind a proxy, and after any surprise, a request goes through the SDK."""
    from stampsync.plugin.http import Http, Reply

    if request.param == "sdk":
        monkeypatch.setattr(Http, "send", lambda *_: Reply(0))


def listing(store, folder=""):
    return sorted((entry.path, entry.kind) for entry in store.list(folder))


def hide_header(relay, name):
    """Make the server look like one that does not know a header."""
    relay.upward = lambda data, _: re.sub(rb"(?im)^%s: .*\n" % name, b"", data)


def test_placeholders_are_folders_and_unusable_keys_are_other(place, open_store):
    root = place("moto")
    for key in ("", "empty/", "a/", "a_$folder$"):
        root.write(key, b"")
    for key in ("a/b.csv", "a//c.csv", "a/..", "a/./d.csv", "full/", "../outside.csv"):
        root.write(key)
    store = open_store(root)
    assert listing(store) == [("..", "other"), ("a", "folder"), ("empty", "folder"), ("full", "folder")]
    assert listing(store, "a") == [("a/", "other"), ("a/.", "other"), ("a/..", "other"), ("a/b.csv", "file")]
    assert listing(store, "empty") == []
    assert listing(store, "full") == [("full/", "other")]
    with pytest.raises(StampsyncError, match="cannot hold a file of this name"):
        list(store.read("../outside.csv"))


def test_data_lake_folders_are_listed_once(place, open_store, either_way):
    root = place("azurite")
    for folder in ("empty", "full"):
        root.write(folder, b"", metadata={"hdi_isfolder": "true"})
    root.write("full/a.csv")
    store = open_store(root)
    assert listing(store) == [("empty", "folder"), ("full", "folder")]
    assert store.stat("empty").kind == "folder"
    assert listing(store, "empty") == []


def test_a_blob_that_can_grow_may_have_an_unseen_writer(place, open_store):
    root = place("azurite")
    root.write("block")
    root.write("append", blob_type="AppendBlob")
    assert {entry.path: entry.sees_writers for entry in open_store(root).list("")} == {"block": True, "append": False}


@checking
def test_a_listing_of_several_pages_is_whole(place, open_store, server, either_way):
    root = place(server)
    for path in ("a", "b/1", "c", "d/1", "e"):
        root.write(path)
    keys = [entry.path for entry in open_store(root).bucket.list("root/", page=2)]
    assert sorted(keys) == ["root/a", "root/b/", "root/c", "root/d/", "root/e"]


@checking
def test_a_gzip_encoded_object_is_read_as_it_is_stored(place, open_store, server, either_way):
    from azure.storage.blob import ContentSettings

    encoding = {"minio": {"ContentEncoding": "gzip"}, "azurite": {"content_settings": ContentSettings(None, "gzip")}}
    root = place(server)
    root.write("a.csv", packed := gzip.compress(b"1,2\n" * 1000), **encoding[server])
    assert b"".join(open_store(root).read("a.csv")) == packed


@checking
def test_a_root_may_be_one_object_or_nothing_yet(place, open_store, server):
    root = place(server)
    assert open_store(root).stat("") is None
    root.write(".mounted", b"1")
    assert open_store(root).stat("").kind == "folder"
    assert open_store(f"{root.url}/.mounted", **root.options).stat("").size == 1


@pytest.mark.parametrize(("server", "name"), [("azurite", "a\\b"), ("azurite", "a."), ("minio", "caf\udce9")])
def test_a_name_that_the_store_would_change_is_refused(place, open_store, deliver, server, name):
    root = place(server)
    with pytest.raises(StampsyncError, match="cannot hold a file of this name"):
        deliver(open_store(root), name, b"1")
    assert root.files() == {}


def test_a_server_that_ignores_conditional_delete_keeps_the_source(place, open_store):
    root = place("minio")
    root.write("a.csv", b"old")
    store = open_store(root)
    with store.as_source() as source, pytest.raises(StampsyncError, match="ignores conditional deletes"):
        source.remove(Claim(store.stat("a.csv")))
    assert root.files() == {"a.csv": b"old"}


@sizes
def test_a_server_that_ignores_create_only_gets_nothing(relayed, open_store, deliver, data):
    root, relay = relayed("moto")
    hide_header(relay, b"If-None-Match")
    with pytest.raises(StampsyncError, match="ignores create-only writes"):
        deliver(open_store(root), "a.csv", data)
    assert root.files() == {}


def test_a_trusted_server_is_not_probed_and_names_are_looked_up(relayed, open_store, deliver):
    root, relay = relayed("moto", trust_server=True)
    hide_header(relay, b"If-None-Match")
    deliver(store := open_store(root), "a.csv", b"first")
    with pytest.raises(StampsyncError, match="exists"):
        deliver(store, "a.csv", b"second")
    assert root.files() == {"a.csv": b"first"}


@pytest.mark.parametrize("server", ["azurite", "minio", "moto"])
@pytest.mark.parametrize("size", [1000, 9 << 20])
def test_bytes_damaged_on_the_way_are_never_shown(relayed, open_store, deliver, server, size):
    root, relay = relayed(server)
    relay.upward = lambda data, _: data.replace(b"precious", b"precarus")
    with pytest.raises(StampsyncError, match=r"(?i)md5|checksum"):
        deliver(open_store(root), "a.csv", b"precious" * (size // 8))
    assert root.files() == {}


@checking
@sizes
def test_a_lost_reply_to_a_write_is_not_a_conflict(relayed, open_store, deliver, server, data):
    root, relay = relayed(server)
    writing, lost = set(), []

    def note(piece, client):
        if re.match(rb"(PUT|POST) \S+/a\.csv", piece) and b"if-none-match" in piece.lower():
            writing.add(client)
        return piece

    def lose(piece, client):
        if client in writing and not lost:
            lost.append(piece)
            raise ConnectionError
        return piece

    relay.upward, relay.downward = note, lose
    deliver(open_store(root), "a.csv", data)
    assert lost[0].startswith(b"HTTP/1.1 20")
    assert root.files() == {"a.csv": data}


@checking
def test_throttling_is_waited_out(relayed, open_store, deliver, server):
    root, relay = relayed(server)
    refused = []

    def throttle(piece, client):
        if re.match(rb"PUT \S+/a\.csv", piece) and not refused:
            refused.append(piece)
            client.sendall(b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
            raise ConnectionError
        return piece

    relay.upward = throttle
    deliver(open_store(root), "a.csv", b"1")
    assert refused
    assert root.files() == {"a.csv": b"1"}


@pytest.mark.parametrize("server", ["azurite", "minio", "openssh"])
def test_a_silent_server_times_out_and_is_used_again_later(relayed, open_store, server):
    root, relay = relayed(server, timeout="2s")
    root.write("a.csv")
    store = open_store(root.impatient())
    assert store.stat("a.csv")
    relay.downward = lambda data, _: b""
    with pytest.raises(Unreachable, match=r"(?i)timeout|timed out|no answer"):
        store.stat("a.csv")
    relay.mend()
    assert store.stat("a.csv")


@pytest.mark.parametrize("server", ["minio", "moto"])
def test_a_sweep_aborts_its_own_abandoned_upload(place, open_store, server, request):
    root = place(server)
    store = open_store(root)
    theirs = {"Bucket": root.url.split("/")[2], "Key": "root/a.csv.theirs"}
    theirs["UploadId"] = root.server.client.create_multipart_upload(**theirs)["UploadId"]
    # MinIO would list it in the buckets of later tests too.
    request.addfinalizer(lambda: root.server.client.abort_multipart_upload(**theirs))
    with store.as_destination("0123abcd", 1) as destination:
        destination.stage("a.csv", Payload([LARGE], len(LARGE), "blake3"))
    assert ".unfinished/root/a.csv" in root.files()
    store.sweep("0123abcd")
    assert list(root.files()) == [".unfinished/root/a.csv.theirs"]


def test_probes_leave_no_history_in_a_versioned_bucket(place, open_store, deliver):
    root = place("minio")
    bucket = {"Bucket": root.url.split("/")[2]}
    root.server.client.put_bucket_versioning(**bucket, VersioningConfiguration={"Status": "Enabled"})
    deliver(store := open_store(root), "small", b"1")
    deliver(store, "large", LARGE)
    history = root.server.client.list_object_versions(**bucket)
    assert sorted(version["Key"] for version in history["Versions"]) == ["root/large", "root/small"]
    assert "DeleteMarkers" not in history


@pytest.mark.parametrize(("kind", "variable"), [("Azurite", "REQUESTS_CA_BUNDLE"), ("Minio", "AWS_CA_BUNDLE")])
def test_certificates_are_checked(place, open_store, deliver, servers, tmp_path, monkeypatch, kind, variable):
    with getattr(servers, kind)(tmp_path, tls=True) as server:
        root = place(server).impatient()
        with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
            deliver(open_store(root, trust_server=True), "a.csv", b"1")
        assert root.files() == {}
        monkeypatch.setenv(variable, server.certificate)
        deliver(open_store(root), "a.csv", b"1")
        assert root.files() == {"a.csv": b"1"}


def test_a_bearer_token_is_sent(place, open_store, deliver, servers, tmp_path, monkeypatch):
    """Azurite checks a token's claims, though not its signature."""
    import jwt
    from azure.core.credentials import AccessToken

    claims = {"aud": "https://storage.azure.com", "iss": "https://sts.windows.net/test/", "iat": 1, "nbf": 1}
    token = AccessToken(jwt.encode(claims | {"exp": 2**32}, "k" * 32), 2**32)
    monkeypatch.setattr(
        "azure.identity.DefaultAzureCredential", type("SignedIn", (), {"get_token": lambda *_, **__: token})
    )
    with servers.Azurite(tmp_path, tls=True) as server:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", server.certificate)
        root = place(server)
        deliver(store := open_store(root.url, endpoint_url=f"{server.endpoint()}/lake"), "a.csv", b"1")
        assert root.files() == {"a.csv": b"1"}
        monkeypatch.delattr("azure.storage.blob.ContainerClient.download_blob")  # The shortcut must manage alone.
        assert b"".join(store.read("a.csv")) == b"1"


def test_a_sas_token_works_and_is_never_shown(place, open_store, deliver, servers, azurite):
    from azure.storage.blob import generate_container_sas

    root = place(azurite)
    rights = {"account_key": servers.AZURE_KEY, "permission": "rwdl", "expiry": "2999-01-01T00:00:00Z"}
    token = generate_container_sas("lake", root.url.split("/")[2], **rights)
    deliver(open_store(root.url, endpoint_url=f"{azurite.endpoint()}/lake", sas_token=token), "a.csv", b"1")
    assert root.files() == {"a.csv": b"1"}
    with pytest.raises(Unreachable) as caught:
        open_store(
            root.url, endpoint_url=f"{azurite.endpoint(servers.free_port())}/lake", sas_token=token, retries=0
        ).stat("")
    assert token.partition("sig=")[2][:12] not in str(caught.value)


@checking
def test_a_small_file_costs_one_request_to_deliver(relayed, open_store, deliver, server):
    root, relay = relayed(server)
    deliver(store := open_store(root), "first", b"1")
    sent = []
    relay.upward = lambda piece, _: sent.append(piece) or piece
    deliver(store, "a b+é.csv", b"1")
    assert re.findall(rb"(\w+) /\S+ HTTP/1.1", b"".join(sent)) == [b"PUT"]


@checking
@pytest.mark.parametrize("data", [b"", b"small file", LARGE], ids=["empty", "small", "large"])
def test_writes_and_removals_go_either_way(place, open_store, deliver, server, either_way, data):
    root = place(server)
    deliver(store := open_store(root), name := "a b+é&%20/c.csv", data)
    with pytest.raises(NameTaken):
        deliver(store, name, data + b"2")
    assert (root.files(), listing(store, "a b+é&%20")) == ({name: data}, [(name, "file")])
    with open_store(root, trust_server=server == "minio").as_source() as source:
        claim = source.claim(store.stat(name), None)
        root.write(name, b"newer")
        with pytest.raises(NotReady):
            source.remove(claim)
        source.remove(source.claim(store.stat(name), None))
    assert root.files() == {}


@checking
def test_a_run_with_its_keys_spelt_out_loads_no_sdk(site, place, feed, server):
    site.env = {name: value for name, value in site.env.items() if not name.lower().endswith("_proxy")}
    site.env["PYTHONPROFILEIMPORTTIME"] = "1"
    site.land("a.csv")
    site.land("b.bin", LARGE)
    root = place(server)
    for ends in (("landing", root), (root, "raw")):
        feed(*ends)
        result = site.once()
        assert (result.counts, "pycurl" in result.err) == ({"delivered": 2}, True)
        assert not re.search(r"botocore\.session|azure\.core", result.err)
        root.options["trust_server"] = server == "minio"


def test_a_failure_to_join_parts_under_status_200_is_a_failure(fronted, open_store, deliver):
    def refuse(asked):
        return asked.method == "POST" and "a.csv?uploadId" in asked.path and (200, "InternalError")

    root, _ = fronted("moto", refuse, retries=0)
    with pytest.raises(StampsyncError, match="InternalError"):
        deliver(open_store(root), "a.csv", LARGE)
    assert root.files() == {}


def test_libcurl_is_given_up_if_only_botocore_gets_through_and_not_after_an_outage(fronted, open_store):
    def is_libcurls(asked):
        return "botocore" not in asked.headers.get("User-Agent", "").lower()

    root, front = fronted("minio", lambda asked: (403, "AccessDenied"))
    store = open_store(root)
    with pytest.raises(Unreachable):
        listing(store)
    front.requests, front.refuse = [], lambda asked: is_libcurls(asked) and (301, "PermanentRedirect")
    assert listing(store) == listing(store) == []
    assert list(map(is_libcurls, front.requests)) == [True, False, False]


@checking
def test_an_outage_ends_a_batchs_requests(fronted, open_store, server):
    root, front = fronted(server, retries=0)
    root.write("a.csv")
    wanted = [((store := open_store(root)).stat("a.csv"), None)] * 100
    front.requests, front.refuse = [], lambda asked: (503, "SlowDown")
    for claimed in store.claim_all(wanted):
        with pytest.raises(Unreachable):
            claimed()
    assert len(front.requests) <= 16  # Eight at once, each by libcurl and then by the SDK.


def test_closing_a_store_lets_a_request_under_way_end(relayed, open_store):
    root, relay = relayed("minio")
    root.write("a.csv", b"1")
    store, threads = open_store(root), set(threading.enumerate())
    relay.upward = lambda piece, _: store.close() or piece
    assert b"".join(store.read("a.csv")) == b"1"
    for thread in set(threading.enumerate()) - threads:
        if thread.name == "libcurl":
            thread.join(30)
            assert not thread.is_alive()


@checking
def test_a_batch_shares_its_round_trips(relayed, open_store, server):
    """The relay holds each read until four are waiting, which reads made in turn would never be."""
    root, relay = relayed(server, timeout="5s")
    for name in "abcd":
        root.write(name, name.encode())
    store, gate = open_store(root.impatient()), threading.Barrier(4, timeout=30)
    wanted = [(entry, None) for entry in store.list("")]
    relay.upward = lambda piece, _: (gate.wait(), piece)[1]
    with store.as_source() as source:
        assert [b"".join(source.read_claimed(one())) for one in source.claim_all(wanted)] == [b"a", b"b", b"c", b"d"]


@checking
@pytest.mark.parametrize("newer", [LARGE[::-1] * 3, b"short"], ids=["as long", "shorter"])
def test_spans_come_from_one_version(place, open_store, server, either_way, newer):
    root = place(server)
    root.write("a.bin", LARGE * 3)
    store = open_store(root)
    with store.as_source() as source:
        claim = source.claim(store.stat("a.bin"), None)
        assert b"".join(source.read_claimed(claim)) == b"".join(store.read("a.bin")) == LARGE * 3
        next(chunks := source.read_claimed(claim))
        root.write("a.bin", newer)
        with pytest.raises(NotReady):
            list(chunks)


@checking
@pytest.mark.parametrize("listed", [len(LARGE) * 2 - 1, 10 << 20], ids=["in a span", "between spans"])
def test_an_object_longer_than_its_listing_is_not_cut_short(place, open_store, server, either_way, listed):
    root = place(server)
    root.write("a.bin", LARGE * 2)
    entry = (store := open_store(root)).stat("a.bin")
    entry.size = listed
    with store.as_source() as source, pytest.raises(NotReady, match="was listed with"):
        Payload(source.read_claimed(source.claim(entry, None)), listed, "blake3").drain()


def test_a_session_token_is_signed_in(relayed, open_store, deliver, minio, monkeypatch):
    import boto3

    root, _ = relayed(minio)
    keys = {f"aws_{name}": root.options[name] for name in ("access_key_id", "secret_access_key")}
    sts = boto3.client("sts", "us-east-1", endpoint_url=minio.endpoint(), **keys)
    lent = sts.assume_role(RoleArn="arn:minio:iam:::role/any", RoleSessionName="test")["Credentials"]
    names = {"access_key_id": "AccessKeyId", "secret_access_key": "SecretAccessKey", "session_token": "SessionToken"}
    deliver(store := open_store(root, **{option: lent[name] for option, name in names.items()}), "a.csv", b"1")
    monkeypatch.delattr("stampsync_s3.sdk.Sdk.ask")  # The shortcut must manage alone.
    assert b"".join(store.read("a.csv")) == b"1"


@checking
@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b"<EnumerationResults><Blobs>", b""])
def test_a_reply_that_is_no_listing_is_not_an_empty_folder(relayed, open_store, server, body):
    root, relay = relayed(server, retries=0)
    reply = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    relay.upward = lambda _, client: client.sendall(reply) or b""
    with pytest.raises(Unreachable, match=r"not a listing|ListObjectsV2"):
        list(open_store(root).list(""))


def test_azure_names_that_xml_cannot_hold_are_decoded():
    from stampsync_azure.listing import read_page

    names = '<BlobPrefix><Name Encoded="true">a%EF%BF%BF/</Name></BlobPrefix>'
    names += "<BlobPrefix><Name>b%20/</Name></BlobPrefix>"
    page = read_page(f"\ufeff<EnumerationResults><Blobs>{names}</Blobs><NextMarker/></EnumerationResults>".encode())
    assert (page.prefixes, page.next_marker) == (["a\uffff/", "b%20/"], "")
