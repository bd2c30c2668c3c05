"""Start an MCP server on loopback, and call its `add` tool from many clients at once.

The clients send the protocol's messages by aiohttp. The official client costs several times what either
server does, so with it the benchmark would time the client.
"""

import asyncio
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import aiohttp
import orjson
import psutil

import reachlab as rl

CURRENT, PREVIOUS = "2026-07-28", "2025-11-25"
TOOL = "async def add(a: int, b: int) -> int:\n    'Add two numbers.'\n    return a + b\n"
_SPEC = """
tools:
  - name: add
    description: Add two numbers.
    input_schema: {type: object, properties: {a: {type: integer}, b: {type: integer}}, required: [a, b]}
    read_only: true
    isolation: none  # In the server's process, as FastMCP runs it.
    executor: {kind: python, function: "adding:add"}
agents:
  bench: {tools: [add], rate_limit: 100000/second}
"""
_CLIENT_INFO = {"name": "benchmark", "version": "1"}
_START_SECONDS = 60


@dataclass
class RunningServer:
    """A server that is running."""

    url: str
    process: psutil.Popen
    token: str = "none"

    def get_cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])


@contextmanager
def start_server(command: list[str], env: dict[str, str] | None = None) -> Iterator[RunningServer]:
    """Run a command whose last argument is to be a port, until the block ends."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with psutil.Popen([*command, str(port)], env=env, stdout=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not any(client.laddr.port == port for client in process.net_connections()):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"{command[0]} did not start serving.")
                time.sleep(0.1)
            yield RunningServer(f"http://127.0.0.1:{port}/mcp", process)
        finally:
            process.terminate()


@contextmanager
def start_reachlab_server(directory: Path) -> Iterator[RunningServer]:
    """`reachlab serve` with its defaults, but for a rate limit that the clients will not reach."""
    (directory / "adding.py").write_text(TOOL)
    (directory / "spec.yaml").write_text(_SPEC)
    with rl.Lab(directory / "lab") as lab:
        token = lab.token("bench")
    arguments = ["serve", str(directory / "spec.yaml"), "--lab", str(directory / "lab"), "--port"]
    with start_server([sys.executable, "-m", "reachlab", *arguments]) as target:
        target.token = token
        yield target


def count_logged_calls(directory: Path) -> int:
    """How many calls the lab has logged as having succeeded."""
    with rl.Lab(directory / "lab") as lab:
        return int((lab.calls().status == "ok").sum())


class Client:
    """One MCP client, on a connection of its own. It checks each answer."""

    def __init__(self, http: aiohttp.ClientSession, target: RunningServer, revision: str) -> None:
        self.response_count = 0
        self._http, self._url, self._revision = http, target.url, revision
        self._ids = count(1)
        self._envelope: dict[str, object] = {}
        self._headers = {
            "authorization": f"Bearer {target.token}",
            "content-type": "application/json",
            "accept": "application/json, text/event-stream",
        }

    async def open_session(self) -> None:
        if self._revision == CURRENT:
            metadata = {"protocolVersion": CURRENT, "clientCapabilities": {}, "clientInfo": _CLIENT_INFO}
            self._envelope = {"_meta": {f"io.modelcontextprotocol/{k}": v for k, v in metadata.items()}}
            self._headers |= {"mcp-protocol-version": CURRENT, "mcp-method": "tools/call", "mcp-name": "add"}
            return
        parameters = {"protocolVersion": PREVIOUS, "capabilities": {}, "clientInfo": _CLIENT_INFO}
        await self._post_message(id=0, method="initialize", params=parameters)
        self._headers["mcp-protocol-version"] = PREVIOUS
        await self._post_message(method="notifications/initialized")

    async def close_session(self) -> None:
        if "mcp-session-id" in self._headers:
            async with self._http.delete(self._url, headers=self._headers):
                pass

    async def call_add(self) -> None:
        number = next(self._ids)
        params = {"name": "add", "arguments": {"a": number, "b": 1}, **self._envelope}
        body = await self._post_message(id=number, method="tools/call", params=params)
        # An answer may also come as the one event of a stream.
        answer = orjson.loads(body if body.startswith(b"{") else body.partition(b"data:")[2])
        if answer["result"]["content"][0]["text"] != str(number + 1):
            raise RuntimeError(f"A wrong answer: {answer}")
        self.response_count += 1

    async def _post_message(self, **message: object) -> bytes:
        body = orjson.dumps({"jsonrpc": "2.0", **message})
        async with self._http.post(self._url, data=body, headers=self._headers) as reply:
            reply.raise_for_status()
            if session := reply.headers.get("mcp-session-id"):
                self._headers["mcp-session-id"] = session
            return await reply.read()


@asynccontextmanager
async def connect_clients(target: RunningServer, revisions: list[str]) -> AsyncIterator[list[Client]]:
    """A client for each entry of `revisions`."""
    async with AsyncExitStack() as stack:
        clients = [
            Client(await stack.enter_async_context(aiohttp.ClientSession()), target, revision)
            for revision in revisions
        ]
        await asyncio.gather(*(client.open_session() for client in clients))
        yield clients
        await asyncio.gather(*(client.close_session() for client in clients))
