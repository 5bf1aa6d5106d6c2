#!/usr/bin/env python3
"""A web app that proves which launch it is. Any WSGI or ASGI framework can take the place of `hello`."""

import os
import socketserver
from wsgiref import simple_server

from reconciler import runtime


def hello(environ, start_response):
    body = f"{os.environ.get('GREETING', 'Hello')} from Python\n".encode()
    start_response("200 OK", [("Content-Type", "text/plain"), ("Content-Length", str(len(body)))])
    return [body]


class Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
    request_queue_size = 128


if __name__ == "__main__":
    signer = runtime.current()
    simple_server.make_server(signer.host, signer.port, runtime.WSGI(hello), Server).serve_forever()
