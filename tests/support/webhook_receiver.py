"""A loopback HTTP server that acts as a webhook endpoint or a chat service."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from tests.support.waiting import wait_until


class WebhookReceiver(ThreadingHTTPServer):
    """Responds with each of `statuses` in order, then with 200. `None` closes the connection instead."""

    def __init__(self, *statuses):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.statuses, self.posts = list(statuses), []
        self.response_headers = {"location": "/elsewhere"}
        self.url = f"http://127.0.0.1:{self.server_port}/services/T0/private-part"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def wait_for_post(self, index=0):
        wait_until(lambda: len(self.posts) > index)
        return self.posts[index]

    def wait_for_link(self, index=0):
        return re.search(r"http://[^<|\s]+/approve/[\w-]+", self.wait_for_post(index).body)[0]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.posts.append(SimpleNamespace(path=self.path, headers=headers, body=body))
        if status:
            self.send_response(status)
            for name, value in self.server.response_headers.items():
                self.send_header(name, value)
            self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass
