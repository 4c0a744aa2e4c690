"""Messages that real GnuPG makes and reads."""

import contextlib
import io
import json
import random
import runpy
import sqlite3
import subprocess
import tempfile
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.servers
PASSPHRASE, ROWS = "correct horse", b"id,name\n1,Plainsecret\n"
KEYS = {"ours": ("future-default", "never"), "rsa": ("default", "20d"), "bank": ("future-default", "never")}
DECRYPT = 'decrypt = { key_file = "ours.key", passphrase = "${PGP_PASS}", signer = "bank.asc" }\n'
LOAD = '[[feed.step]]\ntype = "load"\ntable = "t"\n'


class Gpg:
    def __init__(self, home):
        self.home = home

    def __call__(self, *arguments, data=b""):
        options = ["--batch", "--pinentry-mode", "loopback", "--passphrase", PASSPHRASE, "--trust-model", "always"]
        command = ["gpg", "--homedir", self.home, *options, *arguments]
        return subprocess.run(command, input=data, capture_output=True, check=True).stdout

    def message(self, data=ROWS, *options, to="ours", by="bank"):
        return self("-r", to, *(["-u", by, "-s"] if by else []), *options, "-e", data=data)


@pytest.fixture(scope="module")
def keys():
    with tempfile.TemporaryDirectory() as home:
        Path(home, "gpg-agent.conf").write_text("s2k-count 65536\n")
        gpg, files = Gpg(home), {}
        for name, (algorithm, life) in KEYS.items():
            gpg("--quick-gen-key", name, algorithm, "default", life)
            files |= {f"{name}.key": gpg("--export-secret-keys", name), f"{name}.asc": gpg("-a", "--export", name)}
        yield gpg, files
        subprocess.run(["gpgconf", "--homedir", home, "--kill", "all"], check=True)


@pytest.fixture
def gpg(site, keys):
    with tempfile.TemporaryDirectory() as temporary:
        site.env |= {"PGP_PASS": PASSPHRASE, "TMPDIR": temporary}
        for name, data in keys[1].items():
            site.land(f"../{name}", data)
        yield keys[0]
        site.wait_for(lambda: not list(Path(temporary).iterdir()))


def rows(site):
    with contextlib.closing(sqlite3.connect(site.home / "warehouse.db")) as db:
        return db.execute("SELECT id, name FROM t").fetchall() if list(db.execute("PRAGMA table_info(t)")) else []


def assert_no_secret(site, *results):
    seen = b"".join([*site.files(".stampsync").values(), *((one.out + one.err).encode() for one in results)])
    assert b"plainsecret" not in seen.lower()
    assert PASSPHRASE.encode() not in seen


@pytest.mark.parametrize(("ours", "theirs"), [("ours", "rsa"), ("rsa", "bank")])
def test_a_signed_encrypted_zip_is_fetched_checked_and_loaded(site, gpg, tmp_path_factory, ours, theirs):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("a.csv", ROWS), file.writestr("b.csv", "id,name\n2,two\n"), file.writestr("read.me", "x")
    message = gpg.message(packed.getvalue(), to=ours, by=theirs)
    servers = runpy.run_path(str(Path(__file__).parents[1] / "storage/servers.py"))
    with servers["OpenSsh"](tmp_path_factory.mktemp("sftp")) as server:
        server.write(url := server.place(), "day.zip.pgp", message)
        options = ", ".join(f"{key} = {json.dumps(value)}" for key, value in server.options().items())
        site.config(f"""[[feed]]
name = "bank"
source = "{url}"
source_options = {{ {options} }}
destination = "raw"
members = "*.csv"
decrypt = {{ key_file = "{ours}.key", passphrase = "${{PGP_PASS}}", signer = "{theirs}.asc" }}
[[feed.check]]
type = "table"
min_rows = 2
{LOAD}""")
        result = site.once("--strict")
        assert (result.code, server.files(url)) == (0, {})
    assert (rows(site), list(site.files("raw").values())) == ([("1", "Plainsecret"), ("2", "two")], [message])
    assert (site.home / "warehouse.db").stat().st_mode & 0o007 == 0
    assert_no_secret(site, result)


def test_a_bad_message_is_rejected_before_it_is_published(site, gpg):
    good = gpg.message(ROWS, "-z0")
    bad = [
        ("cut off", good[:-7]),
        ("altered", good[:-1] + bytes([good[-1] ^ 1])),
        ("cannot be decrypted", good + good),
        ("not for our key", gpg.message(to="rsa")),
        ("not signed, and", gpg.message(by=None)),
        ("not signed by `signer`", gpg.message(by="rsa")),
        ("not signed by `signer`", gpg.message(by="ours")),
        ("not encrypted", gpg("-u", "bank", "-s", data=ROWS)),
        ("not an OpenPGP message", ROWS),
    ]
    for number, (_, data) in enumerate(bad):
        site.land(f"{number}.pgp", data)
    site.land("binary.pgp", good), site.land("armoured.asc", gpg.message(ROWS, "-a", "--compress-algo", "bzip2"))
    site.feed(DECRYPT)
    result = site.once()
    assert result.counts == {"delivered": 2, "rejected": len(bad)}
    for (words, _), event in zip(bad, sorted(result.events("rejected"), key=lambda one: one["source"]), strict=True):
        assert words in event["reason"]


def test_a_key_that_is_added_opens_what_was_rejected(site, gpg):
    site.feed(DECRYPT)
    site.land("old.pgp", gpg.message()), site.land("new.pgp", gpg.message(to="rsa"))
    assert site.once().counts == {"delivered": 1, "rejected": 1}
    site.land("../ours.key", gpg("--export-secret-keys", "ours", "rsa"))
    assert site.once().counts == {"delivered": 1}


@pytest.mark.parametrize(("old", "new"), [("${PGP_PASS}", "wrong"), ("ours.key", "ours.asc"), ("bank.asc", "no.asc")])
def test_a_fault_of_ours_rejects_nothing_and_check_finds_it(site, gpg, old, new):
    site.feed(DECRYPT.replace(old, new))
    site.land("a.pgp", gpg.message())
    assert (site.once().counts, site.run("check").code) == ({"failed": 1}, 1)


def test_no_row_is_loaded_from_a_message_that_fails_at_its_end(site, gpg):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as file:
        file.writestr("a.csv", ROWS), file.writestr("padding", random.Random(0).randbytes(1 << 20))
    message = gpg.message(packed.getvalue(), "-z0")
    site.feed()
    site.land("a.pgp", message[:-1] + bytes([message[-1] ^ 1]))
    site.once()
    site.feed(f'members = "*.csv"\n{DECRYPT}{LOAD}')
    assert ("altered" in site.once().events("failed")[0]["reason"], rows(site)) == (True, [])


@pytest.mark.parametrize(
    "reader",
    [
        '[[feed.check]]\ntype = "table"',
        '[[feed.check]]\ntype = "command"\ncommand = ["sh", "-c", "cat; exit 1"]',
        '[[feed.step]]\ntype = "merge"\nto = "all.csv"',
        LOAD,
    ],
)
def test_no_reason_quotes_plaintext(site, gpg, reader):
    site.feed(f'{DECRYPT}table = {{ types = {{ name = "integer" }} }}\n{reader}')
    site.land("value.pgp", gpg.message()), site.land("header.pgp", gpg.message(b"id,Plainsecret\n1,2\n"))
    result = site.once()
    assert len(result.events("rejected", "failed")) == 2
    assert_no_secret(site, result)


@pytest.mark.parametrize(("to", "armor"), [("rsa", "true"), ("bank", "false")])
def test_gnupg_reads_what_copy_encrypts_and_signs(site, gpg, to, armor):
    site.feed(f"""{DECRYPT}
[[feed.step]]
type = "copy"
to = "out/{{member}}.pgp"
extract = true
encrypt_to = "{to}.asc"
sign_with = {{ key_file = "ours.key", passphrase = "${{PGP_PASS}}" }}
armor = {armor}
""")
    site.land("a.csv.gpg", gpg.message())
    assert site.once("--strict").code == 0
    message = site.files("out")["a.csv.pgp"]
    assert message.startswith(b"-----BEGIN PGP MESSAGE") == (armor == "true")
    assert gpg("-d", data=message) == ROWS
    assert b"GOODSIG" in gpg("--status-fd", "1", "-d", data=message)
    checked = site.run("check")
    assert (checked.code, "expires on" in checked.out) == (0, to == "rsa")


def test_a_kill_leaves_no_keyring_behind(site, gpg):
    site.feed(f'{DECRYPT}[[feed.check]]\ntype = "command"\ncommand = ["sh", "-c", "touch began; sleep 100"]')
    site.land("a.pgp", gpg.message())
    run, temporary = site.start("once", "--settle", "0"), Path(site.env["TMPDIR"])
    site.wait_for((site.home / "began").exists)
    assert list(temporary.iterdir())
    run.kill(), run.communicate()
    site.wait_for(lambda: not list(temporary.iterdir()))
