"""An app that answers challenges honestly until a switch named after its version tells it how to misbehave."""

import itertools
import os
import socketserver
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from reconciler import runtime

VERSION = os.environ["VERSION"]
SWITCH = Path(os.environ["SWITCHES"], VERSION)
OK = b"HTTP/1.1 200 OK\r\nConnection: close\r\n"
# How each begins, what it then repeats, and the pause between.
WAYS = {
    "drip": (OK + b"Content-Length: 99999\r\n\r\n", b".", 0.1),
    "flood": (OK + b"Transfer-Encoding: chunked\r\n\r\n", b"ffff\r\n" + bytes(0xFFFF) + b"\r\n", 0),
    "garbage": (OK + b"Content-Length: 4\r\n\r\n\xc1\xff\0\x1b", b"", 0.1),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(VERSION.encode())

    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"]))
        if not SWITCH.is_symlink():
            self.reply(signer.answer(request))
            return
        first, again, pause = WAYS[os.readlink(SWITCH)]
        for piece in (first, *itertools.repeat(again, 600)):
            self.wfile.write(piece)
            time.sleep(pause)

    def reply(self, body):
        self.wfile.write(OK + b"Content-Length: %d\r\n\r\n%s" % (len(body), body))


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def handle_error(self, *_):
        pass


signer = runtime.current()
signer.report("active")
Server((signer.host, signer.port), Handler).serve_forever()
