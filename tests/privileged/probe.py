"""A signing app that evaluates what a test posts to it, so that a launch is judged from the inside."""

import errno
import fcntl
import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from reconciler import runtime

launched_with = dict(os.environ)
signer = runtime.current()


def custody(file):
    found = os.stat(file)
    return found.st_uid, found.st_gid, found.st_mode & 0o7777


def read_only(descriptor):
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY


def stray():
    subprocess.Popen(["sleep", "300"], start_new_session=True)


def status(field):
    return dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())[field].strip()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(os.environ.get("VERSION", "").encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == runtime.PATH:
            return self.reply(signer.answer(body))
        try:
            value = eval(body, {"socket": socket, **globals()})
        except OSError as error:
            value = errno.errorcode[error.errno]
        return self.reply(json.dumps(value).encode())

    def reply(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def start():
    signer.wait_for_lease(None)
    signer.report("active")


print("said on stdout")
print("said on stderr", file=sys.stderr)
server = ThreadingHTTPServer((signer.host, signer.port), Handler)
threading.Thread(target=start, daemon=True).start()
server.serve_forever()
