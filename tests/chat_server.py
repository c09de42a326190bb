"""An OpenAI-compatible endpoint on loopback, whose answers a test scripts."""

import json
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

DROP = object()
"""Close the connection without a response."""
HANG = object()


def says(text, finish_reason="stop"):
    return 200, json.dumps({"choices": [{"message": {"content": text}, "finish_reason": finish_reason}]})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.keys.append(self.headers["Authorization"])
        answer = self.server.script(body["messages"][-1]["content"]) if self.path == "/v1/chat/completions" else None
        if answer is HANG:
            self.server.closing.wait()
        elif answer is not DROP:
            status, text = says(answer) if isinstance(answer, str) else answer or (404, "")
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Retry-After", "0")
                self.end_headers()
                self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.bodies, self.keys, self.closing = script, [], [], Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"


@contextmanager
def serving(script):
    """`script` maps the last message to a reply's text, a status with a body, `DROP` or `HANG`."""
    with Server(script) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
