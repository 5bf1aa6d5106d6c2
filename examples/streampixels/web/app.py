"""The StreamPixels front end: a pixel canvas. It keeps nothing, so any launch can answer any request."""

import http.server
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from reconciler import runtime

SIDE = 24
PALETTE = ("#1b1e2e", "#f6f1e7", "#ff6b6b", "#ffa552", "#ffd95a", "#6bd6a0", "#5ab8ff", "#b692ff")
CANVAS = re.compile(rb"[0-%d]{%d}" % (len(PALETTE) - 1, SIDE * SIDE))
PAGE = Path(__file__).with_name("index.html").read_bytes()
ABOUT = {"release": os.environ.get("RELEASE", "dev"), "pid": os.getpid(), "side": SIDE, "palette": PALETTE}


def picture(canvas: bytes) -> bytes:
    """A canvas, which is one palette digit for each pixel, as SVG."""
    squares = "".join(
        f'<rect x="{at % SIDE}" y="{at // SIDE}" width="1" height="1" fill="{PALETTE[int(digit)]}"/>'
        for at, digit in enumerate(canvas.decode())
        if digit != "0"
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {SIDE} {SIDE}" shape-rendering="crispEdges">'
        f'<rect width="{SIDE}" height="{SIDE}" fill="{PALETTE[0]}"/>{squares}</svg>'
    ).encode()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/":
                self.reply("text/html; charset=utf-8", PAGE)
            case "/about":
                self.reply("application/json", json.dumps(ABOUT).encode())
            case _:
                self.send_error(404)

    def do_POST(self) -> None:
        length = self.headers["Content-Length"]
        if self.path == runtime.PATH:
            answer = runtime.answer_http(runtime.current(), "POST", length, self.rfile)
            # A refusal may leave the request's body unread.
            self.close_connection |= answer.status != 200
            self.send(answer.status, answer.headers, answer.body)
        elif self.path != "/picture":
            self.send_error(404)
        elif length == str(SIDE * SIDE) and CANVAS.fullmatch(canvas := self.rfile.read(SIDE * SIDE)):
            self.reply("image/svg+xml", picture(canvas))
        else:
            self.send_error(400, f"A canvas is {SIDE * SIDE} digits from 0 to {len(PALETTE) - 1}")

    def reply(self, kind: str, body: bytes) -> None:
        self.send(200, [("Content-Type", kind), ("Content-Length", str(len(body)))], body)

    def send(self, status: int, headers: Iterable[tuple[str, str]], body: bytes) -> None:
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """The gateway keeps the access log."""


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    signer = runtime.current()
    with Server((signer.host, signer.port), Handler) as server:
        signer.report("active")
        server.serve_forever()
