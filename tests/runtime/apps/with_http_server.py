from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from reconciler import runtime

signer = runtime.current()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(200, [], b"hello")

    def do_POST(self):
        if self.path != runtime.PATH:
            return self.send_error(404)
        reply = runtime.answer_http(signer, "POST", self.headers["Content-Length"], self.rfile)
        return self.reply(reply.status, reply.headers, reply.body)

    def reply(self, status, headers, body):
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)


signer.report("active")
ThreadingHTTPServer((signer.host, signer.port), Handler).serve_forever()
