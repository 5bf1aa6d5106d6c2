"""A stateful app that journals what it is sent, and tells on a second writer. With `signed`, it waits for a lease."""

import fcntl
import os
import socketserver
import sys
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

VERSION, STATE = os.environ["VERSION"], Path(os.environ["STATE_DIRECTORY"])
writing, signer = threading.Event(), None
if sys.argv[1] == "signed":
    from reconciler import runtime

    signer = runtime.current()


def become_writer():
    if signer:
        signer.wait_for_lease(None)
    try:
        fcntl.flock(os.open(STATE, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        Path(os.environ["SWITCHES"], f"second-writer-{VERSION}").touch()
    writing.set()
    if signer:
        signer.report("active")


def append(entry):
    if not writing.is_set() or (signer and not signer.holds_lease):
        return 503
    try:
        with (STATE / "journal").open("ab") as journal:
            journal.write(b"\n" + entry + b"\n")  # A full disk may have cut the last one short.
    except OSError:
        return 507
    return 200


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(200, (STATE / "journal").read_bytes() if self.path == "/journal" else VERSION.encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/journal":
            self.reply(append(body), VERSION.encode())
        else:
            self.reply(200, signer.answer(body))

    def reply(self, status, body):
        self.wfile.write(b"HTTP/1.0 %d -\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body))


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True


server = Server((os.environ["HOST"], int(os.environ["PORT"])), Handler)
threading.Thread(target=become_writer, daemon=True).start()
server.serve_forever()
