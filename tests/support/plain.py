"""An app that knows nothing of the reconciler. Its first argument chooses HTTP, a TCP echo or a UDP echo."""

import hashlib
import os
import socket
import socketserver
import sys
from http.server import BaseHTTPRequestHandler

VERSION = os.environ.get("VERSION", "1").encode()
ADDRESS = os.environ["HOST"], int(os.environ["PORT"])


class Web(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.headers["Upgrade"] and self.headers["Connection"] == "upgrade":
            self.wfile.write(b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n")
            Echo.handle(self)
        elif self.path == "/events":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: first\n\n")
            self.rfile.read()
        elif self.path == "/headers":
            self.reply(str(self.headers).encode())
        elif self.path == "/peer":
            self.reply(str(self.client_address).encode())
        elif self.path.startswith("/run/"):
            self.reply(os.popen(bytes.fromhex(self.path[5:]).decode()).read().encode())
        else:
            self.reply(VERSION)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.reply(hashlib.sha256(body).hexdigest().encode() if self.path == "/upload" else VERSION)

    def reply(self, body):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            self.wfile.write(VERSION + b" " + line)


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 256


if sys.argv[1] == "udp":
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(ADDRESS)
        while True:
            _, peer = server.recvfrom(2048)
            server.sendto(b"%s %d" % (VERSION, peer[1]), peer)
Server(ADDRESS, Web if sys.argv[1] == "http" else Echo).serve_forever()
