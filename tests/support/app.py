"""The app that the system tests deploy. Its variables choose its version, and how it misbehaves."""

import os
import signal
import socketserver
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path

VERSION, MODE = os.environ.get("VERSION", "1"), os.environ.get("MODE", "")
SWITCHES = Path(os.environ.get("SWITCHES", "/nonexistent"))

if MODE == "exit" or (SWITCHES / "exit").exists():
    sys.exit("cannot find the flux capacitor")
if MODE == "deaf":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)

from reconciler import runtime  # noqa: E402
from reconciler.wire import challenge, keys  # noqa: E402

if MODE == "other-key":
    honest = keys.Key.sign
    keys.Key.sign = lambda self, purpose, payload: honest(keys.Key(keys.PROVIDER, bytes(32)), purpose, payload)

signer = runtime.current()
journal = Path(os.environ["STATE_DIRECTORY"], "journal") if "STATE_DIRECTORY" in os.environ else None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        if self.path == "/environment":
            self.reply(200, "\n".join(f"{name}={value}" for name, value in os.environ.items()).encode())
        elif self.path == "/headers":
            self.reply(200, str(self.headers).encode())
        elif self.path == "/journal":
            self.reply(200, journal.read_bytes() if journal.exists() else b"")
        elif self.path.startswith("/file/"):
            self.reply(200, Path(self.path[6:]).read_bytes())
        else:
            if self.path.startswith("/until/"):
                (SWITCHES / "entered").touch()
                while not (SWITCHES / self.path[7:]).exists():
                    time.sleep(0.01)
            self.reply(200, VERSION.encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == runtime.PATH:
            self.answer(body)
        elif self.path == "/journal" and not signer.holds_lease:
            self.reply(503, b"")
        elif self.path == "/journal":
            with journal.open("ab") as file:
                file.write(body + b"\n")
            self.reply(200, VERSION.encode())
        else:
            self.reply(200, VERSION.encode())

    def answer(self, request):
        if (SWITCHES / "503").exists() or (MODE == "not-via-route" and "X-Real-IP" in self.headers):
            return self.reply(503, b"")
        if MODE == "replay":
            request = challenge.request(os.environ["TARGET"], "an-earlier-nonce")
        return self.reply(200, signer.answer(request))

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def start():
    if MODE == "never-ready":
        return
    signer.wait_for_lease(None)
    if MODE == "migrate-and-hang":
        journal.with_name("migrated").write_text(VERSION)
    else:
        signer.report("degraded" if MODE == "adopt-and-limp" else "active")


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 256
    allow_reuse_address = daemon_threads = True

    def handle_error(self, *_):
        pass


print(f"version {VERSION} is starting")
server = Server((signer.host, signer.port), Handler)
if journal:
    threading.Thread(target=start, daemon=True).start()
else:
    start()
server.serve_forever()
