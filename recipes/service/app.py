#!/usr/bin/env python3
"""The StreamPixels service. It keeps the canvas, and acknowledges a pixel only once that is on disk."""

import argparse
import json
import os
import socketserver
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any
from wsgiref import simple_server

from reconciler import runtime
from reconciler.runtime import publisher

SIDE = 32
PALETTE = ("#1b1e2e", "#f6f1e7", "#ff6b6b", "#ffa552", "#ffd95a", "#6bd6a0", "#5ab8ff", "#b692ff")
ABOUT = {"release": os.environ.get("RELEASE", "dev"), "pid": os.getpid(), "side": SIDE, "palette": PALETTE}
LARGEST_STROKE = 100_000


class Canvas:
    """One file, with one digit for each pixel. A write of one byte cannot be torn."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            with path.with_suffix(".new").open("wb") as draft:
                draft.write(b"".join(b"%d" % heart(at % SIDE, at // SIDE) for at in range(SIDE * SIDE)))
                draft.flush()
                os.fsync(draft.fileno())
            os.rename(draft.name, path)
            directory = os.open(path.parent, os.O_RDONLY)
            os.fsync(directory)
            os.close(directory)
        self._file = os.open(path, os.O_RDWR)

    def read(self) -> str:
        return os.pread(self._file, SIDE * SIDE, 0).decode()

    def paint(self, stroke: list[tuple[int, int]]) -> None:
        for at, colour in stroke:
            os.pwrite(self._file, b"%d" % colour, at)
        os.fdatasync(self._file)


def heart(column: int, row: int) -> int:
    """What a new canvas shows."""
    x, y = (column + 0.5 - SIDE / 2) / 9, (SIDE / 2 + 0.5 - row) / 9
    return 2 + int((1.3 - y) * 2.5) if (x * x + y * y - 1) ** 3 < x * x * y**3 else 0


def parse_stroke(body: bytes) -> list[tuple[int, int]]:
    stroke = [(at, colour) for at, colour in json.loads(body)]
    for at, colour in stroke:
        if not (type(at) is type(colour) is int and at in range(SIDE * SIDE) and colour in range(len(PALETTE))):
            raise ValueError("no such pixel or colour")
    return stroke


class Service:
    """The middleware turns requests away while this launch lacks the lease."""

    canvas: Canvas | None = None

    def open(self, signer: runtime.Signer, state: Path) -> None:
        signer.wait_for_lease()
        try:
            self.canvas = Canvas(state / "canvas")
        finally:
            signer.report("active" if self.canvas else "failed")

    def __call__(self, environ: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
        status, reply = self.handle(environ)
        start_response(status, [("Content-Type", "application/json")])
        return [json.dumps(reply).encode()]

    def handle(self, environ: dict[str, Any]) -> tuple[str, object]:
        request = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        if self.canvas is None:
            return "503 Service Unavailable", {"error": "the canvas is not open"}
        if request == ("GET", "/canvas"):
            return "200 OK", ABOUT | {"pixels": self.canvas.read()}
        if request != ("POST", "/pixels"):
            return "404 Not Found", {"error": "there are GET /canvas and POST /pixels"}
        try:
            length = min(max(int(environ["CONTENT_LENGTH"]), 0), LARGEST_STROKE)
            stroke = parse_stroke(environ["wsgi.input"].read(length))
        except (ValueError, TypeError, RecursionError):
            form = f"[[pixel below {SIDE * SIDE}, colour below {len(PALETTE)}], ...]"
            return "400 Bad Request", {"error": f"a stroke is {form}"}
        self.canvas.paint(stroke)
        return "200 OK", {"painted": len(stroke)}


class Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
    daemon_threads = True
    request_queue_size = 128


class Handler(simple_server.WSGIRequestHandler):
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """The gateway keeps the access log."""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--state-root", type=Path, required=True)
    state, signer, service = parser.parse_args().state_root, runtime.current(), Service()
    app = runtime.WSGI(service, manual_health=True)
    with simple_server.make_server(signer.host, signer.port, app, Server, Handler) as server:
        threading.Thread(target=service.open, args=(signer, state), daemon=True).start()
        publisher.Publisher(signer).start()
        server.serve_forever()
