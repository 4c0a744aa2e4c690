"""Servers that cannot be run here, imitated from what their makers and users say of them."""

import asyncio
import errno
import http.client
import http.server
import os
import runpy
import threading
import time
from pathlib import Path

import asyncssh
from asyncssh import SFTPNoSuchFile, SFTPOpUnsupported, SFTPPermissionDenied, SFTPServer

SftpFolders = runpy.run_path(str(Path(__file__).with_name("servers.py")))["SftpFolders"]


class Sftp(SftpFolders):
    """An SFTP server with these quirks. `reads` lists the files that were opened to be read."""

    user = "user"

    def __init__(self, home, *quirks, password="p@ss"):
        self.home, self.password, self.reads = Path(home), password, []
        self.home.mkdir(parents=True, exist_ok=True)
        self.before_read = lambda offset: None
        self.quirks = quirks

    def __enter__(self):
        server, key = self, asyncssh.generate_private_key("ssh-ed25519")
        (self.home / "known_hosts").write_bytes(b"*127.0.0.1* " + key.export_public_key())

        class Door(asyncssh.SSHServer):
            def password_auth_supported(self):
                return True

            def validate_password(self, username, password):
                return password == server.password

        class Watched(SFTPServer):
            def open(self, path, pflags, attrs):
                if not pflags & asyncssh.FXF_WRITE and os.path.isfile(path):
                    server.reads.append(os.path.basename(path).decode(errors="replace").rpartition("+")[2])
                return super().open(path, pflags, attrs)

            def read(self, file, offset, size):
                server.before_read(offset)
                return super().read(file, offset, size)

        async def listen():
            def files(channel):
                return type("Files", (*self.quirks, Watched), {})(channel)

            return await asyncssh.listen(
                "127.0.0.1", 0, server_factory=Door, server_host_keys=[key], sftp_factory=files
            )

        self.loop = asyncio.new_event_loop()
        self.loop.set_exception_handler(lambda *_: None)  # Tests kill their clients.
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        self.listener = asyncio.run_coroutine_threadsafe(listen(), self.loop).result()
        self.port = self.listener.get_port()
        return self

    def __exit__(self, *_):
        self.loop.call_soon_threadsafe(self.listener.close)

    def options(self, port=None):
        return {"password": self.password, "known_hosts": f"{self.home}/known_hosts", "ssh_config": os.devnull}


def refusing(*requests, error=SFTPPermissionDenied):
    def refuse(*_):
        raise error("not here")

    return type("Refusing", (), dict.fromkeys(requests, refuse))


NoFolders = refusing("mkdir")
NoFoldersSaysAbsent = refusing("mkdir", error=SFTPNoSuchFile)
OnlyDownloads = refusing("mkdir", "rename", "posix_rename", "remove", "write")


class RemovesOnOpen:
    """As on IBM Sterling, even a download that is cut off uses the file up."""

    def open(self, path, pflags, attrs):
        file = super().open(path, pflags, attrs)
        if not pflags & asyncssh.FXF_WRITE:
            os.unlink(path)
        return file


class RemovesOnClose:
    """A file goes once it was read to its end and closed."""

    def read(self, file, offset, size):
        data = super().read(file, offset, size)
        if offset + len(data) >= os.fstat(file.fileno()).st_size and file.mode == "rb":
            vars(self).setdefault("finished", set()).add(file)
        return data

    def close(self, file):
        if file in vars(self).get("finished", ()):
            os.unlink(file.name)
        super().close(file)


class RenameChangesTime:
    """SFTPGo on S3, where a rename is a copy."""

    def rename(self, old, new):
        super().rename(old, new)
        os.utime(new, (time.time(), os.stat(new).st_mtime + 7))

    posix_rename = rename


class OneWayFiles:
    """AWS Transfer and Azure: a file is open to read or to write, is written in order, and keeps no mode or time."""

    def open(self, path, pflags, attrs):
        if pflags & asyncssh.FXF_READ and pflags & asyncssh.FXF_WRITE:
            raise SFTPOpUnsupported("Cannot open file in mode: CREATE|EXCLUSIVE|READ|WRITE")
        return super().open(path, pflags, attrs)

    def write(self, file, offset, data):
        if offset != file.tell():
            raise SFTPOpUnsupported("random writes are not supported")
        return super().write(file, offset, data)

    def fsetstat(self, file, attrs):
        raise SFTPOpUnsupported("SETSTAT unsupported")


class NoReadsOfAnUpload:
    """The open succeeds, and the read does not."""

    def read(self, file, offset, size):
        if file.mode != "rb":
            raise SFTPOpUnsupported("it is being uploaded")
        return super().read(file, offset, size)


class HidesDotNames:
    async def scandir(self, path):
        async for name in super().scandir(path):
            if not name.filename.startswith(b"."):
                yield name


def unlistable(name, code=errno.EACCES):
    async def scandir(self, path):
        if os.path.basename(path) == name.encode():
            raise OSError(code, os.strerror(code))
        async for found in SFTPServer.scandir(self, path):
            yield found

    return type("Unlistable", (), {"scandir": scandir})


class Request:
    def __init__(self, method, path, headers):
        self.method, self.path, self.headers = method, path, headers

    @property
    def creates(self):
        """It makes an object: Put Object, or the request that joins an upload's parts."""
        return "uploadId" in self.path if self.method == "POST" else self.method == "PUT" and "?" not in self.path


class Front:
    """Stands before an object store. `refuse(request)` may give a status and an error code in place of its answer."""

    def __init__(self, server, refuse):
        self.refuse, self.edit, self.requests = refuse, lambda request, headers: None, []
        front = self

        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def answer(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, headers, body = front.answer(server, Request(self.command, self.path, self.headers), body)
                self.send_response_only(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else body)

            do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

        self.listener = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.port = self.listener.server_port
        threading.Thread(target=self.listener.serve_forever, args=[0.05], daemon=True).start()

    def answer(self, server, request, body):
        self.requests.append(request)
        if refusal := self.refuse(request):
            status, code = refusal
            body = f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode()
            headers = {"content-type": "application/xml", "x-ms-error-code": code}
            return status, headers | {"content-length": len(body)}, body
        line = http.client.HTTPConnection("127.0.0.1", server.port)
        line.request(request.method, request.path, body or None, dict(request.headers))
        reply = line.getresponse()
        body, headers = reply.read(), {name.lower(): value for name, value in reply.getheaders()}
        line.close()
        for name in ("transfer-encoding", "connection"):
            headers.pop(name, None)
        self.edit(request, headers)
        return reply.status, {"content-length": len(body)} | headers, body

    def close(self):
        self.listener.shutdown()
        self.listener.server_close()
