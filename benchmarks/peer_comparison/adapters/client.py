"""The peers' SDK clients, on aiohttp, which is faster than their default transport."""

import openai


def create_client(url, api="chat"):
    if api != "messages":
        return openai.AsyncOpenAI(base_url=url, api_key="none", http_client=openai.DefaultAioHttpClient())
    import anthropic

    return anthropic.AsyncAnthropic(
        base_url=url.removesuffix("/v1"), api_key="none", http_client=anthropic.DefaultAioHttpClient()
    )
