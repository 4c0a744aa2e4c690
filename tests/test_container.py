"""The manual's CronJob, run as a pod would run it: a user with no account, a read-only root and an empty /tmp."""

import json
import os
import pwd
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stampsync
import stampsync_sftp

pytestmark = [pytest.mark.servers, pytest.mark.skipif(os.geteuid() != 0, reason="it mounts, and changes user")]
servers = runpy.run_path(str(Path(__file__).parent / "plugins/storage/servers.py"))
PAGE = (Path(__file__).parent.parent / "docs/kubernetes.md").read_text()
USER = int(re.search(r"runAsUser: (\d+)", PAGE)[1])
COMMAND = [word for key in ("ENTRYPOINT", "args:") for word in json.loads(re.search(rf"{key} (\[.*\])", PAGE)[1])]


class Pod:
    """Its root has the system's programs and this Python environment, which stand in for the image."""

    def __init__(self, root):
        self.root = root
        self.mounts = {f"/{name}": f"/{name}" for name in ("usr", "bin", "lib", "lib64", "etc")}
        self.mounts |= {sys.base_prefix: sys.base_prefix, "/image/env": sys.prefix}
        for package in (stampsync, stampsync_sftp):
            self.mounts[f"/image/{package.__name__}"] = Path(package.__file__).parent.parent
        self.mounts = {inside: outside for inside, outside in self.mounts.items() if os.path.exists(outside)}
        for folder in (*self.mounts, "/dev", "/proc", "/image/bin", *re.findall(r"mountPath: ([\w/]+)", PAGE)):
            (root / folder[1:]).mkdir(parents=True, exist_ok=True)
        (script := root / "image/bin/stampsync").write_text('#!/bin/sh\nexec python -P -m stampsync "$@"\n')
        script.chmod(0o755)

    def run(self, command, **env):
        script = [
            "mount --bind -o ro . .",
            'cd "$PWD"',
            *(f"mount --bind -o ro '{outside}' '.{inside}'" for inside, outside in self.mounts.items()),
            "mount --rbind /dev dev",
            "mount -t proc proc proc",
            "mount -t tmpfs tmpfs tmp",
            f'exec chroot --userspec={USER}:{USER} --groups={USER} . "$@"',
        ]
        env |= {"PATH": "/image/bin:/image/env/bin:/usr/bin:/bin:/usr/sbin", "HOME": "/"}
        env |= {"PYTHONPATH": "/image/stampsync:/image/stampsync_sftp"}
        alone = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-ec", "\n".join(script), "sh"]
        return subprocess.run([*alone, *command], cwd=self.root, env=env, capture_output=True, text=True, timeout=120)


def test_the_cron_jobs_command_runs_in_a_pod_that_keeps_nothing(tmp_path, in_postgres):
    assert USER not in [account.pw_uid for account in pwd.getpwall()]
    pod = Pod(tmp_path / "root")
    os.chown(pod.root, USER, USER)  # So that only the mount can refuse a write.
    probe = pod.run(["sh", "-c", "id -u; ls -A /tmp; touch /tmp/a /a"])
    assert (probe.stdout, probe.stderr.count("Read-only file system")) == (f"{USER}\n", 1), probe.stderr

    with servers["OpenSsh"](tmp_path / "sftp", shell=False) as sftp, servers["Minio"](tmp_path / "minio") as s3:
        source, destination = sftp.place(), s3.place()
        config = re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1]
        config = re.sub(r'sftp://[^"]+', source, re.sub(r's3://[^"]+', destination, config))
        (pod.root / "config/stampsync.toml").write_text(config.replace("\nsource =", "\nsettle = 0\nsource ="))
        for name, option in (("key", "key_file"), ("known_hosts", "known_hosts")):
            os.chown(file := shutil.copy(sftp.options()[option], pod.root / "keys" / name), 0, USER)
            file.chmod(0o440)
        env = {f"AWS_{name.upper()}": value for name, value in s3.options().items()}
        env |= {"AWS_EC2_METADATA_DISABLED": "true"}
        env |= {"STAMPSYNC_STATE": in_postgres.url, "WAREHOUSE_URL": in_postgres.url}

        data = b"a,b\n1,one\n2,two\n"
        for outcome in ("1 delivered", "1 duplicate"):
            sftp.write(source, "sales_20240115.csv", data)
            result = pod.run(COMMAND, **env)
            assert (result.returncode, outcome in result.stdout) == (0, True), result.stdout + result.stderr
            assert sftp.files(source) == {}
        assert s3.files(destination) == {"date=2024-01-15/sales_20240115.csv": data}
        assert in_postgres.rows() == [("1", "one"), ("2", "two")]
        assert in_postgres.run("SELECT outcome FROM stampsync.files ORDER BY id") == [("delivered",), ("duplicate",)]
