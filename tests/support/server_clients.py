"""Clients for a served lab: the command line, the official MCP client and plain HTTP."""

import json
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager

import httpx
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

REVISIONS = {"auto": "2026-07-28", "legacy": "2025-11-25"}
"""The protocol revision that the MCP client negotiates in each mode."""
COMMAND = [sys.executable, "-m", "reachlab"]


def build_auth_headers(token):
    return {"authorization": f"Bearer {token}"}


def create_rest_client(url, token):
    return httpx.Client(
        base_url=url, headers=build_auth_headers(token), timeout=30, verify=False, trust_env=False
    )


@asynccontextmanager
async def connect_mcp_client(url, token, mode="auto", **options):
    async with (
        httpx2.AsyncClient(
            headers=build_auth_headers(token), timeout=30, verify=False, trust_env=False
        ) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http), mode=mode, **options) as client,
    ):
        yield client


@contextmanager
def start_server_process(spec, lab, *options):
    """Run `reachlab serve` in a subprocess, and yield the process and its URL."""
    command = [*COMMAND, "serve", str(spec), "--lab", str(lab), "--port", "0", "--json", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            lines = []
            for line in process.stdout:
                lines.append(line)
                if line == "}\n":
                    break
            yield process, json.loads("".join(lines))["url"]
        finally:
            process.kill()
