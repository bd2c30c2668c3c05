"""Real servers on loopback, for the tests of the executors that call services."""

import socket
import subprocess
import sys
from pathlib import Path

from tests.support.waiting import wait_until

SERVERS_DIRECTORY = Path(__file__).parent


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class ServerProcess:
    """Runs a server script from this directory. It can be killed and restarted on the same port."""

    def __init__(self, script, *arguments):
        self.port = find_free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._command = [
            sys.executable,
            "-P",
            SERVERS_DIRECTORY / script,
            str(self.port),
            *map(str, arguments),
        ]
        self.process = None

    def start(self):
        if self.process is None or self.process.poll() is not None:
            self.process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL)
            wait_until(lambda: is_listening(self.port) or self.process.poll() is not None, timeout=60)
            assert self.process.poll() is None
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    __enter__ = start

    def __exit__(self, *_):
        self.kill()


def get_shared_server(request, name, factory):
    """Return the server `name`, which all tests share because startup takes a second."""
    servers = request.config.__dict__.setdefault("shared_servers", {})
    if name not in servers:
        servers[name] = server = factory().start()
        request.config.add_cleanup(server.kill)
    return servers[name].start()
