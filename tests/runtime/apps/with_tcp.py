from socketserver import StreamRequestHandler, ThreadingTCPServer

from reconciler import runtime

signer = runtime.current()


class Handler(StreamRequestHandler):
    def handle(self):
        # A frame's length starts with a zero byte, which no line of this protocol does.
        if self.rfile.peek(1).startswith(b"\0"):
            self.wfile.write(runtime.answer_tcp(signer, self.rfile))
        else:
            self.wfile.write(self.rfile.readline().upper())


signer.report("active")
ThreadingTCPServer.allow_reuse_address = True
ThreadingTCPServer((signer.host, signer.port), Handler).serve_forever()
