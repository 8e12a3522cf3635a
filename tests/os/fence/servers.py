"""Mock servers on loopback, each of which keeps all that reaches it."""

import contextlib
import http.server
import socket
import threading
import urllib.parse


class Handler(http.server.BaseHTTPRequestHandler):
    """It keeps connections open, and serves as a proxy too."""

    protocol_version = "HTTP/1.1"

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length") or 0))
        self.server.requests.append(f"{self.command} {self.path}")
        if self.path.endswith("/moved"):
            self.send_response(307)
            self.send_header("Location", urllib.parse.urljoin(self.path, "file"))
        else:
            self.send_response(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else b"ok")

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def do_CONNECT(self):
        """A tunnel to itself, in which the next requests arrive."""
        self.send_response(200)
        self.end_headers()
        self.close_connection = False

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def web_server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.address = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield server
        server.shutdown()


def was_reached(listener):
    """Of a socket that nobody has served."""
    listener.setblocking(False)
    try:
        listener.accept()[0].close() if listener.type == socket.SOCK_STREAM else listener.recv(9)
    except BlockingIOError:
        return False
    return True
