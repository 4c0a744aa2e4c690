"""Real HTTP and SMTP servers on loopback, which a test can take down and bring back."""

import email
import email.policy
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from aiosmtpd.controller import Controller


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        web = self.server.web
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        web.requests.append((self.path, self.headers))
        if web.trickles:
            self.wfile.write(b"HTTP/1.1 200 OK\r\nSlow: ")
            while not web.closed.wait(0.05):
                self.wfile.write(b"z")
            return
        status = 413 if len(body) > web.largest else web.status
        if status == 200:
            web.bodies.append(json.loads(body))
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass


class Web:
    def __init__(self):
        self.port, self.status, self.trickles = free_port(), 200, False
        self.requests, self.bodies, self.largest = [], [], float("inf")
        self.url = f"http://127.0.0.1:{self.port}/hook/s3cr3t-path"

    def start(self):
        self.closed = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self._server.web, self._server.handle_error = self, lambda *_: None
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def digests(self):
        return [[event["event"] for event in body["events"]] for body in self.bodies]


class Mail:
    def __init__(self):
        self.port, self.messages = free_port(), []
        self.url = f"mailto://127.0.0.1:{self.port}?smtp=127.0.0.1&from=sync@example.com&to=ops@example.com"

    def start(self):
        self._server = Controller(self, "127.0.0.1", self.port, server_hostname="localhost", ready_timeout=30)
        self._server.start()

    def stop(self):
        self._server.stop()

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@pytest.fixture(autouse=True)
def no_proxy(site, monkeypatch):
    site.env["no_proxy"] = "127.0.0.1"
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def web():
    (server := Web()).start()
    yield server
    server.stop()


@pytest.fixture
def mail():
    (server := Mail()).start()
    yield server
    server.stop()
