"""Create an `rl.Model` of each backend kind, on a fake server on loopback.

Every client gets a loopback URL and static credentials, so that no SDK looks up real ones.
"""

from contextlib import contextmanager

import reachlab as rl
from tests.support.fake_provider_server import APIS, FakeProviderServer

BACKEND_KINDS = (*APIS, "azure", "azure-responses", "bedrock", "vertex", "custom")
TOKEN = "made-up-token"


def create_client(kind, origin, **options):
    """Create the SDK client for `azure`, `bedrock` or `vertex`."""
    if kind.startswith("azure"):
        from openai import AsyncAzureOpenAI

        defaults = {"api_version": "2026-01-01", "azure_ad_token_provider": lambda: TOKEN}
        return AsyncAzureOpenAI(azure_endpoint=origin, **defaults | options)
    from anthropic import AsyncAnthropicBedrock, AsyncAnthropicVertex

    if kind == "bedrock":
        defaults = {"aws_region": "us-east-1", "api_key": TOKEN}
        return AsyncAnthropicBedrock(base_url=origin, **defaults | options)
    defaults = {"region": "us-east5", "project_id": "demo", "access_token": TOKEN}
    return AsyncAnthropicVertex(base_url=f"{origin}/v1", **defaults | options)


class HttpBackend:
    """A user's backend, which posts to a Chat Completions `url` with an HTTP library."""

    name = "scripted"

    def __init__(self, url):
        self.url = url

    async def complete_chat(self, request, on_text):
        import httpx2

        async with httpx2.AsyncClient(trust_env=False, verify=False) as client:
            response = await client.post(f"{self.url}/chat/completions", json=request)
        return response.raise_for_status().json()


def create_model(kind, server, **options):
    """Create a model of `kind` that sends its requests to `server`."""
    if kind in APIS:
        return server.create_model(api=kind, **options)
    if kind == "custom":
        return rl.Model(backend=HttpBackend(server.url), **options)
    prefix = "openai" if kind.startswith("azure") else "anthropic"
    api = "responses" if kind == "azure-responses" else None
    return rl.Model(f"{prefix}:scripted", client=create_client(kind, server.origin), api=api, **options)


@contextmanager
def serve_model(kind, *replies, is_reasoning_model=False, **options):
    """Yield a model of `kind`, and the server that sends it `replies`."""
    with FakeProviderServer(*replies, is_reasoning_model=is_reasoning_model) as server:
        yield create_model(kind, server, **options), server
