"""The least Python that answers as tiny.c does, and signs challenges too."""

import os
import socketserver

from reconciler import runtime

BODY = f"{os.environ['VERSION']} {os.getpid()}".encode()
ANSWER = runtime.Reply(200, "OK", (("content-length", str(len(BODY))),), BODY)


class Handler(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        while request := self.rfile.readline():
            method, path, _ = request.decode().split()
            headers = {}
            while line := self.rfile.readline().decode().strip():
                name, _, value = line.partition(":")
                headers[name.lower()] = value.strip()
            reply = ANSWER
            if path == runtime.PATH:
                reply = runtime.answer_http(signer, method, headers.get("content-length"), self.rfile)
            head = "".join(f"{name}: {value}\r\n" for name, value in reply.headers)
            self.wfile.write(f"HTTP/1.1 {reply.status} {reply.reason}\r\n{head}\r\n".encode() + reply.body)


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True


signer = runtime.current()
signer.report("active")
Server((signer.host, signer.port), Handler).serve_forever()
