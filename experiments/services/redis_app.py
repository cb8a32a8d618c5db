"""A stand-in that speaks enough of RESP to answer a greeting and a GET."""

import socketserver

REPLIES = {b"GET": b"$1\r\n3\r\n", b"HELLO": b"%1\r\n+proto\r\n:3\r\n"}


class Handler(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        for head in self.rfile:
            lines = [self.rfile.readline().strip() for _ in range(2 * int(head[1:]))]
            self.wfile.write(REPLIES.get(lines[1], b"+OK\r\n"))


socketserver.ThreadingTCPServer(("", 8000), Handler).serve_forever()
