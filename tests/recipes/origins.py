"""A hosted origin: git's own HTTP backend behind TLS and a login, on loopback."""

import base64
import contextlib
import http.server
import os
import ssl
import subprocess
import threading

from tests.support import certificates

LOGIN = "deploy:open-sesame"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Authorization"] != f"Basic {base64.b64encode(LOGIN.encode()).decode()}":
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            return self.end_headers()
        path, _, query = self.path.partition("?")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        answer = subprocess.check_output(["git", "http-backend"], input=body, env=variables)
        length = len(answer.partition(b"\r\n\r\n")[2])
        return self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n%s" % (length, answer))

    do_POST = do_GET


@contextlib.contextmanager
def hosted(host):
    """Serves the repositories in the host's directory, and has the host trust it by GIT_SSL_CAINFO. Gives the port."""
    pair, _ = certificates.issue(host.directory, "localhost")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*pair.values())
    os.chmod(pair["certificate"], 0o600)
    host.environment |= {"GIT_SSL_CAINFO": pair["certificate"], "no_proxy": "localhost"}
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket, server.root = context.wrap_socket(server.socket, server_side=True), host.directory
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
