"""Real servers on loopback, each with a way to send and see files that does not go through stampsync."""

import base64
import contextlib
import getpass
import grp
import os
import shutil
import socket
import subprocess
import threading
import time
import uuid
from pathlib import Path

SECRET = "test-secret-7c41e9"
AZURE_KEY = base64.b64encode(SECRET.encode()).decode()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert found, f"{name} is not on PATH"
    return found


class Server:
    """Use it in a `with`. `place()` gives the URL of a new, empty root."""

    env = {}

    def __init__(self, home, tls=False):
        self.home, self.port, self.scheme = Path(home), free_port(), "https" if tls else "http"
        self.home.mkdir(parents=True, exist_ok=True)
        self.certificate = str(self.home / "public.crt") if tls else None
        if tls:
            request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
            files = ["-keyout", self.home / "private.key", "-out", self.certificate]
            subprocess.run([program("openssl"), *request.split(), *files], check=True, capture_output=True)

    def __enter__(self):
        log = self.home / "server.log"
        with log.open("w") as output:
            command, env = self.command(), os.environ | self.env
            self.process = subprocess.Popen(command, cwd=self.home, env=env, stdout=output, stderr=output)
        deadline = time.monotonic() + 120
        while not self.answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.__exit__()
                raise AssertionError(f"{command[0]} did not start: {log.read_text()}")
            time.sleep(0.1)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def answers(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def endpoint(self, port=None):
        return f"{self.scheme}://127.0.0.1:{port or self.port}"

    def through(self, url, port):
        """The URL and options that reach a place by way of another port."""
        return url, self.options(port)


class S3(Server):
    def __enter__(self):
        import boto3

        keys = {"aws_access_key_id": "testkey", "aws_secret_access_key": SECRET}
        self.client = boto3.client("s3", "us-east-1", endpoint_url=self.endpoint(), verify=self.certificate, **keys)
        super().__enter__()
        self.client.list_buckets()  # This retries while the server is warming up.
        return self

    def options(self, port=None, secret=SECRET):
        keys = {"access_key_id": "testkey", "secret_access_key": secret, "region": "us-east-1"}
        return {"endpoint_url": self.endpoint(port), **keys}

    def place(self):
        self.client.create_bucket(Bucket=(bucket := f"b{uuid.uuid4().hex}"))
        return f"s3://{bucket}/root"

    def write(self, url, path, data, **extra):
        self.client.put_object(Bucket=url.split("/")[2], Key=f"root/{path}", Body=data, **extra)

    def files(self, url):
        """Everything in the bucket, unfinished uploads too."""
        bucket = {"Bucket": url.split("/")[2]}
        keys = self.client.get_paginator("list_objects_v2").paginate(**bucket).search("Contents[].Key || `[]`")
        files = {key.removeprefix("root/"): self.client.get_object(**bucket, Key=key)["Body"].read() for key in keys}
        uploads = self.client.list_multipart_uploads(**bucket).get("Uploads", [])
        return files | {f".unfinished/{upload['Key']}": b"" for upload in uploads}


class Minio(S3):
    """It checks checksums, and ignores the condition on a delete."""

    env = {"MINIO_ROOT_USER": "testkey", "MINIO_ROOT_PASSWORD": SECRET}
    env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    env |= {"MINIO_KMS_SECRET_KEY": f"test-key:{base64.b64encode(bytes(32)).decode()}"}

    def command(self):
        return [
            program("minio"),
            "server",
            "data",
            "--address",
            f"127.0.0.1:{self.port}",
            "--quiet",
            "--certs-dir",
            ".",
        ]


class Moto(S3):
    """It obeys the condition on a delete, and ignores checksums and credentials."""

    def command(self):
        return [program("moto_server"), "-H", "127.0.0.1", "-p", str(self.port)]


class Azurite(Server):
    env = {"AZURITE_ACCOUNTS": f"lake:{AZURE_KEY}"}

    def __enter__(self):
        from azure.storage.blob import BlobServiceClient

        self.client = BlobServiceClient.from_connection_string(
            self.options()["connection_string"], connection_verify=self.certificate or True
        )
        return super().__enter__()

    def command(self):
        flags = ["--disableTelemetry", "--skipApiVersionCheck", "--silent"]
        flags += ["--cert", "public.crt", "--key", "private.key", "--oauth", "basic"] if self.certificate else []
        return [program("azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", str(self.port), *flags]

    def options(self, port=None, secret=SECRET):
        key, endpoint = base64.b64encode(secret.encode()).decode(), f"{self.endpoint(port)}/lake"
        return {"connection_string": f"AccountName=lake;AccountKey={key};BlobEndpoint={endpoint}"}

    def place(self):
        self.client.create_container(container := f"c{uuid.uuid4().hex}")
        return f"az://{container}/root"

    def write(self, url, path, data, **extra):
        self.client.get_blob_client(url.split("/")[2], f"root/{path}").upload_blob(data, overwrite=True, **extra)

    def files(self, url):
        container = self.client.get_container_client(url.split("/")[2])
        blobs = {name: container.download_blob(name, decompress=False) for name in container.list_blob_names()}
        return {name.removeprefix("root/"): blob.readall() for name, blob in blobs.items()}


class SftpFolders:
    """Places on an SFTP server that serves this machine's own folders. It needs `home`, `port` and `user`."""

    def through(self, url, port):
        return url.replace(f":{self.port}/", f":{port}/"), self.options()

    def place(self):
        (root := self.home / uuid.uuid4().hex / "root").mkdir(parents=True)
        return f"sftp://{self.user}@127.0.0.1:{self.port}{root}"

    def folder(self, url):
        return Path("/", url.split("/", 3)[3])

    def write(self, url, path, data):
        (file := self.folder(url) / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)

    def files(self, url):
        """Every file, and every folder of ours too."""
        found = {str(path.relative_to(self.folder(url))): path for path in self.folder(url).rglob("*")}
        hidden = {name: b"" for name, path in found.items() if ".stampsync" in path.name}
        return hidden | {name: path.read_bytes() for name, path in found.items() if path.is_file()}


class OpenSsh(SftpFolders, Server):
    user = property(lambda _: getpass.getuser())

    def __init__(self, home, refusing="", sessions=10, shell=True):
        """`refusing` names the SFTP requests that the server will deny. It runs commands only with `shell`."""
        super().__init__(home)
        self.sessions, self.shell = sessions, shell
        self.subsystem = f"internal-sftp -P {refusing}" if refusing else "internal-sftp"

    def command(self):
        for name in ("host_key", "user_key", "stranger_key"):
            subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", self.home / name], check=True)
        (self.home / "known_hosts").write_text(f"*127.0.0.1* {(self.home / 'host_key.pub').read_text()}")
        if os.getuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)  # As root, sshd does not start without it.
        (self.home / "sshd_config").write_text(f"""
            ListenAddress 127.0.0.1:{self.port}
            HostKey {self.home}/host_key
            AuthorizedKeysFile {self.home}/user_key.pub
            PidFile none
            SetEnv HOME={self.home}
            MaxSessions {self.sessions}
            MaxStartups 200
            StrictModes no
            PasswordAuthentication no
            KbdInteractiveAuthentication no
            Subsystem sftp {self.subsystem}
            ForceCommand {"none" if self.shell else self.subsystem}
        """)
        return [program("sshd"), "-D", "-e", "-f", self.home / "sshd_config"]

    def options(self, port=None, secret=SECRET):
        key = "user_key" if secret == SECRET else "stranger_key"
        return {"key_file": f"{self.home}/{key}", "known_hosts": f"{self.home}/known_hosts", "ssh_config": os.devnull}


class ProFtpd(OpenSsh):
    def __init__(self, home, *directives):
        """`directives` are further lines of its configuration."""
        super().__init__(home)
        self.directives = "\n".join(directives)

    def command(self):
        for name in ("host_key", "user_key", "stranger_key"):
            request = ["-q", "-t", "ecdsa", "-m", "PEM", "-N", "", "-f", self.home / name]
            subprocess.run([program("ssh-keygen"), *request], check=True)
        (self.home / "known_hosts").write_text(f"*127.0.0.1* {(self.home / 'host_key.pub').read_text()}")
        with (self.home / "authorized").open("w") as authorized:
            subprocess.run([program("ssh-keygen"), "-e", "-f", self.home / "user_key"], stdout=authorized, check=True)
        (users := self.home / "users").write_text(f"{getpass.getuser()}:x:{os.getuid()}:{os.getgid()}::/:/bin/sh\n")
        users.chmod(0o600)
        (self.home / "proftpd.conf").write_text(f"""
            ModulePath /usr/lib/proftpd
            LoadModule mod_sftp.c
            DefaultAddress 127.0.0.1
            SocketBindTight on
            Port {self.port}
            UseIPv6 off
            UseReverseDNS off
            User {getpass.getuser()}
            Group {grp.getgrgid(os.getgid()).gr_name}
            PidFile {self.home}/pid
            ScoreboardFile {self.home}/scoreboard
            DelayEngine off
            WtmpLog off
            TransferLog none
            AuthOrder mod_auth_file.c
            AuthUserFile {users}
            RootLogin on
            UseFtpUsers off
            AllowOverwrite on
            SFTPEngine on
            SFTPHostKey {self.home}/host_key
            SFTPAuthMethods publickey
            SFTPAuthorizedUserKeys file:{self.home}/authorized
            {self.directives}
        """)
        return [program("proftpd"), "--nodaemon", "--config", self.home / "proftpd.conf"]


ONE_CHANNEL = "SFTPMaxChannels 1"
HIDDEN_DOT_NAMES = "<Directory />\nHideFiles ^\\.\n</Directory>"
FORBIDDEN_DOT_NAMES = "<Directory />\nHideFiles ^\\.\n<Limit ALL>\nIgnoreHidden on\n</Limit>\n</Directory>"


class Relay:
    """A loopback line to a server, for faults. Replace `upward` or `downward`, which see each piece that passes.

    They return the bytes to pass on, or raise `ConnectionError` to cut that connection.
    """

    def __init__(self, server):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.target = self.listener.getsockname()[1], server.port
        self.mend()
        threading.Thread(target=self.accept, daemon=True).start()

    def mend(self):
        self.upward = self.downward = lambda data, client: data

    def cut_after(self, size, before=lambda: None):
        """Go dead once so many bytes have passed, in either direction."""
        left = size

        def count(data, client):
            nonlocal left
            left -= len(data)
            if left < 0:
                before()
                raise ConnectionError
            return data

        self.upward = self.downward = count

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, server = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self.target))
                for way in (("upward", client, server, client), ("downward", server, client, client)):
                    threading.Thread(target=self.pump, args=way, daemon=True).start()

    def pump(self, direction, inlet, outlet, client):
        with inlet:
            with contextlib.suppress(OSError):
                outlet.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while data := inlet.recv(1 << 16):
                    outlet.sendall(getattr(self, direction)(data, client))
            with contextlib.suppress(OSError):
                outlet.shutdown(socket.SHUT_RDWR)
