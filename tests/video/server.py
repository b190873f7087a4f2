"""A web server on this machine that serves bytes, keeps a record, and misbehaves when it is told to."""

import re
import threading
import zlib
from base64 import b64encode
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

SECRETS = "alice", "hunter2", "s3cr3t"


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {}
        self.requests = []
        self.sent = 0
        self.has_ranges = True
        self.has_lengths = True
        self.longest_range = 2**62
        self.statuses = []
        """Answers to give before the true one."""
        self.drop_at = 0
        self.drops = 0
        """How many answers end at the file's byte `drop_at`."""

    def url(self, name, data=None):
        """With a password and a signature, which the server insists on."""
        if data is not None:
            self.files[f"/{unquote(name)}"] = data
        return f"http://alice:hunter2@127.0.0.1:{self.server_port}/{name}?signature=s3cr3t%2F%7E"

    def public(self, name):
        return f"http://127.0.0.1:{self.server_port}/{name}"

    def handle_error(self, *_):
        """Clients hang up once they have enough."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        path, _, query = self.path.partition("?")
        server.requests.append(path)
        if (query, self.headers["Authorization"]) != (
            "signature=s3cr3t%2F%7E",
            "Basic " + b64encode(b"alice:hunter2").decode(),
        ):
            self.send_error(403)
        elif server.statuses:
            self.send_error(server.statuses.pop())
        elif unquote(path) in server.files:
            self.send_file(server.files[unquote(path)])
        else:
            self.send_error(404)

    def send_file(self, data):
        server = self.server
        start, end = 0, len(data)
        if server.has_ranges:
            start, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            end = min(last + 1, len(data), start + server.longest_range)
            self.send_response(206 if start < end else 416)
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{len(data)}")
        else:
            self.send_response(200)
        self.send_header("ETag", str(zlib.crc32(data[:64] + data[-64:])))
        self.send_header(*("Content-Length", max(end - start, 0)) if server.has_lengths else ("Connection", "close"))
        self.end_headers()
        if server.drops and start <= server.drop_at < end:
            server.drops -= 1
            end = server.drop_at
            self.close_connection = True
        server.sent += max(end - start, 0)
        with suppress(ConnectionError):
            self.wfile.write(data[start:end])

    def log_message(self, *_):
        pass


@contextmanager
def serving(monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setattr("cudascale.video.io.remote.download.RETRY_SECONDS", (0, 0, 0))
    with Server() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
