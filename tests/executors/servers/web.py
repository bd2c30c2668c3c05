"""An HTTP server that records each request and sends the response that a test configures."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class RecordingHttpServer(ThreadingHTTPServer):
    """`responder(handler, request)` returns `(status, headers, body)`, or `None` to drop the connection."""

    request_queue_size = 64

    def __init__(self, responder=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.responder = responder or (lambda *_: (200, {}, {"ok": True}))
        self.requests = []
        self.shutdown_event = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    @property
    def last_request(self):
        return self.requests[-1]

    def set_response(self, status, body=b"", **headers):
        self.responder = lambda *_: (
            status,
            {name.replace("_", "-"): value for name, value in headers.items()},
            body,
        )

    def __exit__(self, *_):
        self.shutdown_event.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def handle_method(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = SimpleNamespace(
            method=self.command, path=self.path, headers=self.headers, body=body, port=self.client_address[1]
        )
        self.server.requests.append(request)
        if (response := self.server.responder(self, request)) is None:
            self.close_connection = True
            return
        status, headers, body = response
        if not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), {"Content-Type": "application/json"} | headers
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_method

    def log_message(self, *_):
        pass
