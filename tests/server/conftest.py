import asyncio
from types import SimpleNamespace

import pytest

from tests.support.server_clients import REVISIONS, connect_mcp_client, create_rest_client


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=REVISIONS)
def mode(request):
    return request.param


@pytest.fixture
def served_lab(lab):
    """Serve the lab to `ann`, who is granted every tool, and `bob`, who is granted only `add`."""
    sent_texts, sleep_events = [], []

    @lab.tool(read_only=True)
    def add(a: int, b: int) -> int:
        "Add two numbers."
        return a + b

    @lab.tool
    def send(text: str) -> str:
        "Send a text."
        sent_texts.append(text)
        return f"sent {text}"

    @lab.tool(read_only=True)
    async def sleep_seconds(seconds: float) -> str:
        "Sleep."
        sleep_events.append("started")
        try:
            await asyncio.sleep(seconds)
        except asyncio.CancelledError:
            sleep_events.append("cancelled")
            raise
        return "finished"

    lab.grant("*", "ann")
    lab.grant("add", "bob")
    tokens = {agent: lab.token(agent) for agent in ("ann", "bob")}
    lab.serve(port=0, approval_wait=0.1)
    return SimpleNamespace(
        sent_texts=sent_texts,
        sleep_events=sleep_events,
        tokens=tokens,
        connect_mcp=lambda mode="auto", agent="ann", **options: connect_mcp_client(
            lab.server.url, tokens[agent], mode, **options
        ),
        create_client=lambda agent="ann": create_rest_client(lab.server.url, tokens[agent]),
    )
