"""The names of sidecars, and what a checksum file says."""

import pytest

from stampsync.plugin import ConfigError, StampsyncError
from stampsync.rules.sidecars import ChecksumFile, Sidecar

HEX, OTHER = "0123456789abcdef" * 4, "0" * 64


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize(
    "text",
    [
        f"{HEX.upper()}\r\n",
        f"# made by hand\n\n {HEX} *C:\\out\\Café.csv \r\n{OTHER}  b.csv",
        f"SHA256 (./cafe\u0301.csv) = {HEX}\nSHA256 (b.csv) = {OTHER}\n",
        f"SHA2-256(café.csv)= {HEX}\n",
        f"SHA256 hash of café.csv:\r\n{HEX}\r\nCertUtil: -hashfile command completed successfully.\r\n",
        f"Algorithm  Hash  Path\r\n---------  ----  ----\r\nSHA256     {HEX.upper()}    C:\\out\\café.csv\r\n",
        f'"Algorithm","Hash","Path"\r\n"SHA256","{HEX}","C:\\out\\café.csv"\r\n',
        f"file,sum\ncafé.csv,{HEX}\nb.csv,{OTHER}\n",
        f"sha256:{HEX}",
    ],
    ids=["bare", "gnu", "bsd", "openssl", "certutil", "powershell", "export-csv", "name-first", "prefixed"],
)
def test_checksum_files_as_people_save_them(text, encoding):
    kind = ChecksumFile("SHA256SUMS")
    assert kind.pick(kind.parse(text.encode(encoding)), "café.csv") == {f"sha256:{HEX}"}


@pytest.mark.parametrize(
    "data", [b"", HEX[:-1].encode(), f"{HEX}0".encode(), b"\xff\xfe1", b"(" * 10**6, b"0" * 32], ids=len
)
def test_a_checksum_file_without_a_sum_says_so(data):
    kind = ChecksumFile("{name}.sha256")
    with pytest.raises(StampsyncError, match=r"holds no sha256 sum$"):
        kind.pick(kind.parse(data), "a.csv")


@pytest.mark.parametrize(("kind", "text"), [(Sidecar, "{name}"), (Sidecar, "../done"), (ChecksumFile, "{name}.crc")])
def test_a_name_that_cannot_work_is_refused(kind, text):
    with pytest.raises(ConfigError, match="must"):
        kind(text)
