#!/usr/bin/env python3
"""The StreamPixels front end. It keeps nothing, so any launch can answer any request."""

import contextlib
import http.client
import http.server
import json
import os
import threading
import time
from pathlib import Path

from reconciler import runtime

PAGE = Path(__file__).with_name("index.html").read_bytes()
ABOUT = json.dumps({"release": os.environ.get("RELEASE", "dev"), "pid": os.getpid()}).encode()
PATIENCE_SECONDS = float(os.environ.get("PATIENCE_SECONDS", "15"))
"""How long the service may be away, as it is for a handover, before that counts as a failure."""
FAULT_FILE = os.environ.get("FAULT_FILE", "")
"""For replaying the incident: while this file exists, challenges are answered with 503."""

signer = runtime.current()
SERVICE = (signer.endpoint_of("streampixels.canvas") or "http://127.0.0.1:8081").removeprefix("http://")


def ask_service(method: str, path: str, body: bytes | None = None) -> tuple[int, bytes] | None:
    """None if it is away. Reading and painting can both be repeated, so a handover is simply waited out."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        connection = http.client.HTTPConnection(SERVICE, timeout=PATIENCE_SECONDS)
        with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
            connection.request(method, path, body)
            response = connection.getresponse()
            if response.status < 500:
                return response.status, response.read()
        time.sleep(0.05)
    return None


def watch_service() -> None:
    """Health is worked out here, ahead of time. A challenge only reads it."""
    while True:
        signer.report("active" if ask_service("GET", "/canvas") else "degraded")
        time.sleep(1)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/":
                self.reply(200, PAGE, "text/html; charset=utf-8")
            case "/about":
                self.reply(200, ABOUT)
            case "/canvas":
                self.relay("/canvas")
            case _:
                self.send_error(404)

    def do_POST(self) -> None:
        length = self.headers["Content-Length"] or ""
        if self.path == runtime.PATH:
            self.prove(length)
        elif self.path != "/pixels":
            self.send_error(404)
        elif length.isdecimal() and len(length) <= 5:
            self.relay("/pixels", self.rfile.read(int(length)))
        else:
            self.send_error(400, "A stroke needs a Content-Length below 100000")

    def prove(self, length: str) -> None:
        answer = runtime.answer_http(signer, "POST", length, self.rfile)
        self.close_connection |= answer.status != 200  # A refusal may leave the request's body unread.
        if os.path.exists(FAULT_FILE):
            self.send_error(503, "Failing this challenge on purpose")
        else:
            self.reply(answer.status, answer.body, dict(answer.headers)["content-type"])

    def relay(self, path: str, body: bytes | None = None) -> None:
        self.reply(*ask_service(self.command, path, body) or (503, b'{"error": "the service is away"}'))

    def reply(self, status: int, body: bytes, kind: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """The gateway keeps the access log."""


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    with Server((signer.host, signer.port), Handler) as server:
        signer.report("active")
        threading.Thread(target=watch_service, daemon=True).start()
        server.serve_forever()
