"""Object stores under the rights that the manual lists, and under policies that ask for more."""

import json
import random
import re
from pathlib import Path

import pytest

from stampsync.plugin import NotReady, Payload, StampsyncError

pytestmark = pytest.mark.servers
FILES = {"a.csv": b"1", "b.bin": random.Random(0).randbytes(9 << 20)}
FLAT = 'layout = "{name}"\n'


def documented(role):
    """A row of the manual's table: S3 actions on the bucket, the path and its hidden keys, and a SAS's letters."""
    manual = (Path(__file__).parents[3] / "docs/storage.md").read_text().partition("## Least rights")[2]
    (row,) = re.findall(rf"(?m)^\| {role} \|(.*)", manual)
    return [re.findall(r"`(\w+)`", cell) for cell in row.split("|")[:4]]


@pytest.fixture
def limited(place, servers):
    """Make a new root whose options allow what the manual lists for these roles, and no more."""

    def make(server, *roles, denied=()):
        root, rows = place(server), [documented(role) for role in roles]
        on_bucket, on_path, on_hidden, letters = ([*{word for row in rows for word in row[n]}] for n in range(4))
        name = root.url.split("/")[2]
        if server == "azurite":
            from azure.storage.blob import ContainerSasPermissions, generate_container_sas

            rights = {"permission": ContainerSasPermissions.from_string("".join(letters)), "expiry": "2999-01-01"}
            token = generate_container_sas("lake", name, servers.AZURE_KEY, **rights)
            root.options = {"endpoint_url": f"{root.server.endpoint()}/lake", "sas_token": token}
            return root
        import boto3

        def statement(actions, path, effect="Allow", **more):
            actions = [f"s3:{action}" for action in actions]
            return {"Effect": effect, "Action": actions, "Resource": f"arn:aws:s3:::{name}{path}", **more}

        statements = [
            statement(["ListBucket"], "", Condition={"StringLike": {"s3:prefix": "root/*"}}),
            statement({*on_bucket} - {"ListBucket"}, ""),
            statement(on_path, "/root/*"),
            statement(on_hidden, "/root/.stampsync-*"),
            *(statement(["ListBucket"], "", "Deny", Condition={"StringLike": {"s3:prefix": one}}) for one in denied),
        ]
        policy = {"Version": "2012-10-17", "Statement": [one for one in statements if one["Action"]]}
        keys = {f"aws_{key}": root.options[key] for key in ("access_key_id", "secret_access_key")}
        sts = boto3.client("sts", "us-east-1", endpoint_url=root.server.endpoint(), **keys)
        lent = sts.assume_role(RoleArn="arn:minio:iam:::role/any", RoleSessionName="test", Policy=json.dumps(policy))
        names = {"access_key_id": "AccessKeyId", "secret_access_key": "SecretAccessKey"}
        names |= {"session_token": "SessionToken"}
        root.options |= {option: lent["Credentials"][field] for option, field in names.items()}
        return root

    return make


def deliver_twice(site, raw):
    """Give what is hidden in the destination after each run."""
    for round_ in "12":
        files = {round_ + name: data for name, data in FILES.items()}
        for name, data in files.items():
            site.land(name, data)
        result = site.once()
        assert (result.code, result.counts) == (0, {"delivered": 2}), result.out
        found = raw.files()
        assert found.items() >= files.items()
        yield [name for name in found if name.startswith(".stampsync")]


both = pytest.mark.parametrize("server", ["azurite", "minio"])


@both
def test_the_rights_of_a_source_and_a_tidy_destination_are_enough(site, limited, feed, server):
    landing, raw = limited(server, "Source"), limited(server, "Destination", "Destination, to clear up")
    landing.options["trust_server"] = server == "minio"
    feed(landing, raw)
    checked = site.run("check")
    assert (checked.code, "stay" in checked.out, landing.files(), raw.files()) == (0, False, {}, {}), checked.out
    for tail, outcome in ((b"", "delivered"), (b"", "duplicate"), (b"2", "delivered")):
        for name, data in FILES.items():
            landing.write(name, data + tail)
        assert (site.once().counts, landing.files()) == ({outcome: 2}, {})
    assert (len(raw.files()), site.run("verify", "--json").counts) == (4, {"intact": 4})


def test_the_rights_to_clear_up_abort_an_upload_that_a_kill_left(limited, open_store):
    raw = limited("minio", "Destination", "Destination, to clear up")
    with open_store(raw).as_destination("0123abcd", 1) as destination:
        destination.stage("b.bin", Payload([FILES["b.bin"]], len(FILES["b.bin"]), "md5"))
    open_store(raw).sweep("0123abcd")
    assert raw.files() == {}


@both
def test_the_rights_of_a_kept_source_are_enough_for_that_alone(site, limited, feed, server):
    (landing := limited(server, "Kept source")).write("a.csv")
    feed(landing, "raw", "keep_source = true")
    assert (site.run("check").code, site.once().counts) == (0, {"delivered": 1})
    landing.options["trust_server"] = True
    feed(landing, "raw")
    assert "never cleared" in site.run("check").out
    assert re.search(r"Delete ?(Object|Blob) on \S+/root/a\.csv", site.once().events("failed")[0]["reason"])


@both
def test_a_destination_goes_on_with_no_right_to_delete(site, limited, feed, server):
    feed("landing", raw := limited(server, "Destination"), FLAT)
    first, second = deliver_twice(site, raw)
    assert first == second != []
    checked = site.run("check")
    assert (checked.code, "nothing can be deleted" in checked.out) == (0, True)
    if server == "minio":  # It would list them in the buckets of later tests too.
        bucket = {"Bucket": raw.url.split("/")[2]}
        for upload in raw.server.client.list_multipart_uploads(**bucket).get("Uploads", ()):
            raw.server.client.abort_multipart_upload(**bucket, Key=upload["Key"], UploadId=upload["UploadId"])


def test_a_note_does_not_stop_a_feed_that_cannot_list_uploads(site, fronted, feed):
    raw, front = fronted(
        "moto", lambda asked: asked.method == "GET" and "?uploads" in asked.path and (403, "AccessDenied")
    )
    feed("landing", raw, FLAT)
    site.land("a.csv")
    site.once()
    owner = next(
        re.findall(r"\.stampsync-\w+-", asked.path)[0] for asked in front.requests if ".stampsync-" in asked.path
    )
    raw.write(f"{owner}0.upload", b"root/b.bin")
    assert list(deliver_twice(site, raw)) == [[], []]


def test_an_immutable_container_goes_on(site, fronted, feed):
    def refuse(asked):
        name = asked.path.partition("?")[0].partition("/root/")[2]
        return asked.method in ("PUT", "DELETE") and name in raw.files() and (409, "BlobImmutableDueToPolicy")

    raw, _ = fronted("azurite", refuse)
    feed("landing", raw, FLAT)
    first, second = deliver_twice(site, raw)
    assert (first == second, site.run("check").code) == (True, 0)


def test_a_prefix_that_cannot_be_listed_fails_alone(site, limited, feed):
    landing = limited("minio", "Kept source", denied=["root/locked/*"])
    for path in ("a.csv", "locked/b.csv", "open/c.csv"):
        landing.write(path)
    feed(landing, "raw", "keep_source = true")
    result = site.once()
    assert (result.code, result.counts) == (1, {"delivered": 2, "failed": 1})
    assert re.search(r"ListObjectsV2 on \S+/root/locked/", result.events("failed")[0]["reason"])


def test_an_azure_folder_that_cannot_be_listed_fails_alone(site, fronted, feed):
    landing, front = fronted(
        "azurite", lambda asked: "locked" in asked.path and (403, "AuthorizationPermissionMismatch")
    )
    for path in ("a.csv", "locked/b.csv", "open/c.csv"):
        landing.write(path)
    feed(landing, "raw", "expect = true")
    assert site.once().counts == {"delivered": 2, "failed": 1}
    front.refuse = lambda asked: (403, "AuthorizationPermissionMismatch")
    assert site.once(date="2024-01-16").counts == {"failed": 1}


def test_an_absent_key_that_is_forbidden_is_still_absent(fronted, open_store):
    root, _ = fronted("moto", lambda asked: asked.method == "HEAD" and (403, "AccessDenied"))
    root.write("a.csv")
    assert open_store(root).stat("a") is None
    with pytest.raises(StampsyncError, match=r"HeadObject on \S+/a\.csv"):
        open_store(root).stat("a.csv")


def knows_no_conditions(asked):
    return ("If-None-Match" in asked.headers or "If-Match" in asked.headers) and (501, "NotImplemented")


def test_a_server_that_knows_no_conditions_works_on_trust_alone(site, fronted, feed):
    (landing, _), (raw, _) = fronted("moto", knows_no_conditions), fronted("moto", knows_no_conditions)
    for name, data in FILES.items():
        landing.write(name, data)
    feed(landing, raw, FLAT)
    assert [one["detail"].count("trust_server") for one in site.run("check", "--json").events() if not one["ok"]] == [
        1,
        1,
    ]
    assert (site.once().counts, raw.files()) == ({"failed": 2}, {})
    for end in (landing, raw):
        end.options["trust_server"] = True
    feed(landing, raw, FLAT)
    checked = site.run("check")
    assert (checked.code, checked.out.count("on trust")) == (0, 2)
    assert (site.once().counts, landing.files(), raw.files()) == ({"delivered": 2}, {}, FILES)
    landing.write("a.csv", b"2")
    assert (site.once().code, raw.files()) == (0, FILES | {"a_v2.csv": b"2"})


def test_a_condition_is_never_dropped_without_trust(fronted, open_store, deliver):
    root, front = fronted("minio")
    deliver(store := open_store(root), "a.csv", b"first")
    front.refuse = knows_no_conditions
    with pytest.raises(StampsyncError):
        deliver(store, "a.csv", b"second")
    assert root.files() == {"a.csv": b"first"}


def demands_create_only(asked):
    return asked.creates and "If-None-Match" not in asked.headers and (403, "AccessDenied")


def refuses_newer_checksums(asked):
    names = " ".join(asked.headers).lower()
    return bool(re.search("x-amz-(sdk-)?checksum|x-amz-trailer", names)) and (403, "SignatureDoesNotMatch")


def demands_a_key(asked):
    begins = asked.creates if asked.method == "PUT" else asked.method == "POST" and "?uploads" in asked.path
    return (
        begins and asked.headers["x-amz-server-side-encryption-aws-kms-key-id"] != "test-key" and (403, "AccessDenied")
    )


def demands_payment(asked):
    return asked.headers["x-amz-request-payer"] != "requester" and (403, "AccessDenied")


@pytest.mark.parametrize(
    ("policy", "options"),
    [
        (demands_create_only, {}),
        (refuses_newer_checksums, {}),
        (demands_a_key, {"kms_key_id": "test-key"}),
        (demands_payment, {"requester_pays": True}),
    ],
)
def test_files_move_to_and_from_a_bucket_with_a_policy(site, fronted, feed, policy, options):
    bucket, front = fronted("minio", policy, **options)
    feed("landing", bucket, FLAT)
    assert list(deliver_twice(site, bucket)) == [[], []]
    kept = bucket.server.client.head_object(Bucket=bucket.url.split("/")[2], Key="root/1b.bin")
    assert kept.get("ServerSideEncryption") == ("aws:kms" if "kms_key_id" in options else None)
    bucket.options["trust_server"] = True
    feed(bucket, "raw")
    assert (site.once().counts, bucket.files()) == ({"delivered": 4}, {})
    assert not any(map(policy, front.requests))


@pytest.mark.parametrize("name", ["etag", "last-modified", "content-length"])
def test_metadata_is_not_taken_for_a_header(site, place, feed, name):
    (landing := place("minio", trust_server=True)).write("a.csv", b"1", Metadata={name: "theirs"})
    feed(landing, "raw")
    assert (site.once().counts, landing.files()) == ({"delivered": 1}, {})


def test_snapshots_are_removed_only_when_asked(site, place, feed):
    (landing := place("azurite")).write("a.csv", b"1")
    landing.server.client.get_blob_client(landing.url.split("/")[2], "root/a.csv").create_snapshot()
    feed(landing, "raw")
    assert "delete_snapshots = true" in site.once().events("failed")[0]["reason"]
    assert landing.files() == {"a.csv": b"1"}
    landing.options["delete_snapshots"] = True
    feed(landing, "raw")
    assert (site.once().code, landing.files(), len(site.files("raw"))) == (0, {}, 1)


@pytest.mark.parametrize("on_reject", ["leave", "delete", "quarantine"])
def test_an_empty_data_lake_file_waits_for_its_flush(site, fronted, feed, on_reject):
    landing, front = fronted("azurite")
    front.edit = lambda asked, headers: headers.update({"x-ms-is-hns-enabled": "true"})
    landing.write("a.csv", b"")
    feed(landing, "raw", f'on_reject = "{on_reject}"')
    assert (site.once().counts, landing.files()) == ({"waiting": 1}, {"a.csv": b""})
    landing.write("a.csv", b"1")
    assert site.once().counts == {"delivered": 1}


def test_an_empty_blob_waits_while_it_has_blocks_to_come_and_for_a_day_at_most(place, open_store):
    (landing := place("azurite")).write("a.csv", b"")
    entry = (store := open_store(landing)).stat("a.csv")
    assert store.claim(entry, None).entry == entry
    landing.server.client.get_blob_client(landing.url.split("/")[2], "root/a.csv").stage_block("1", b"1")
    with pytest.raises(NotReady, match="until it is flushed"):
        store.claim(entry, None)
    entry.modified_ns -= 25 * 3600 * 10**9
    assert store.claim(entry, None).entry == entry
