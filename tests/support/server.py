"""A web server on loopback that can misbehave as publishers' servers do."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = files  # name: bytes
        self.requests = []  # (name, first byte asked for)
        self.takes_ranges = True
        self.content_type = "application/octet-stream"
        self.stop_after = None  # bytes sent in each reply before it breaks off
        self.hang_up = threading.Event()  # cleared: a reply that broke off stalls instead
        self.hang_up.set()

    def url(self, name):
        return f"http://127.0.0.1:{self.server_port}/{name}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path[1:]
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        server.requests.append((name, start))
        if name not in server.files:
            return self.send_error(404)
        start = start if server.takes_ranges else 0
        if start >= len(server.files[name]):
            return self.send_error(416)
        body = server.files[name][start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Type", server.content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: server.stop_after])
        server.hang_up.wait(30)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(files, monkeypatch):
    """Also lifts the test suite's ban on downloads."""
    monkeypatch.delenv("BMC_OFFLINE", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server(files) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.hang_up.set()
            server.shutdown()
