"""Shared by the tests that run real agent frameworks."""

import pytest

from tests.support.fake_openai_server import FakeOpenAIServer, build_answer


@pytest.fixture(autouse=True)
def disable_telemetry(monkeypatch):
    """Keep each framework's exporters and update checks off."""
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("LANGCHAIN_TRACING_V2", "false")
    monkeypatch.setenv("FASTMCP_CHECK_FOR_UPDATES", "off")


@pytest.fixture
def server():
    """A model that answers with a JSON object, which is valid as text and as structured output."""
    with FakeOpenAIServer(build_answer('{"summary": "Done."}')) as server:
        yield server


def assert_same_tools(lab, server):
    """Assert that `lab` would send the tools of the first request that `server` received."""
    assert lab.request("Hello.", model=server.create_model())["tools"] == server.requests[0]["tools"]
