"""What a caller, a model and a client of the proxy receive from a real MCP server."""

import asyncio
import json
import sys

import pytest

import reachlab as rl
from tests.executors.servers import mcp_shop
from tests.executors.servers.mcp_shop import BASE64
from tests.support.fake_openai_server import FakeOpenAIServer, build_answer, build_tool_call
from tests.support.server_clients import connect_mcp_client, create_rest_client
from tests.support.specs import assert_error

NOTE = "Two items are out of stock."


@pytest.fixture(scope="module", params=["stdio", "in_process"])
def shop_lab(request, tmp_path_factory):
    stdio_server = {"command": sys.executable, "args": ["-P", mcp_shop.__file__]}
    with rl.Lab(tmp_path_factory.mktemp("lab")) as lab:
        lab.load(
            stdio_server if request.param == "stdio" else mcp_shop.server,
            only=["get_*", "capture_page", "list_totals", "pay"],
            settings={"read_only": True},
        )
        lab.grant("*", "bot")
        lab.serve(port=0)
        yield lab


def get_tool_messages(lab, *replies):
    with FakeOpenAIServer(*replies, build_answer("Done.")) as server:
        lab.run("Go.", server.create_model(), show=False)
    return [message["content"] for message in server.requests[-1]["messages"] if message["role"] == "tool"]


def call_through_proxy(lab, name, arguments=None):
    async def call_tool():
        async with connect_mcp_client(lab.server.url, lab.token("bot")) as client:
            return await client.call_tool(name, arguments)

    return asyncio.run(call_tool())


def test_value_is_the_structured_content_and_other_blocks_survive_a_replay(shop_lab):
    first, replayed = (shop_lab.call("get_cart", {}, request_id="once") for _ in range(2))
    assert (first.value, replayed.value, replayed.replayed) == ({"total": 800}, {"total": 800}, True)
    assert [block.get("text") or block["data"] for block in first.content] == [NOTE, BASE64]
    assert replayed.content == first.content
    assert NOTE in repr(first)


def test_text_that_repeats_the_value_is_dropped(shop_lab):
    totals, process = shop_lab.call("list_totals", {}), shop_lab.call("get_process", {})
    assert (totals.value, totals.content, process.content) == ([{"total": 1}, {"total": 2}], None, None)


def test_model_receives_the_text_and_the_value(shop_lab):
    assert get_tool_messages(shop_lab, build_tool_call("get_cart")) == [
        f'{NOTE}\n[image/png: 25,600 bytes of binary data, not shown]\n{{"total":800}}'
    ]


def test_model_receives_no_base64_from_any_block_type(shop_lab):
    (text,) = get_tool_messages(shop_lab, build_tool_call("capture_page"))
    for expected in ("The cart is empty", "image/png", "audio/wav", "a.pdf", "Page text", "file:///b.txt"):
        assert expected in text
    assert BASE64[:16] not in text
    handle = shop_lab.call("capture_page", {}).handle
    for pointer in ("", "/0", "/0/data", "/3/resource/blob"):
        page = shop_lab.call("read_result", {"handle": handle + pointer}).value
        assert ("25,600 bytes" in page, BASE64[:16] in page) == (True, False)


def test_long_text_beside_a_value_can_be_paged(shop_lab):
    note = " ".join(map(str, range(1200)))
    (preview,) = get_tool_messages(shop_lab, build_tool_call("get_cart", note=note))
    handle = preview.split('"')[1]
    page = shop_lab.call("read_result", {"handle": handle, "offset": 4000}).value
    assert preview.startswith(note[:1000])
    assert page.startswith(note[4000:])
    assert '{"total":800}' in page


def test_secret_in_the_text_is_redacted(shop_lab):
    shop_lab.secret("open-sesame-42")
    result = shop_lab.call("get_cart", {"note": "Use open-sesame-42."})
    assert result.content[0]["text"] == "Use [secret]."
    assert "Use [secret]." in shop_lab.call("read_result", {"handle": result.handle}).value


def test_proxy_forwards_text_images_and_structured_content(shop_lab):
    result = call_through_proxy(shop_lab, "get_cart")
    note, image, value = result.content
    assert (note.text, image.data) == (NOTE, BASE64)
    assert json.loads(value.text) == result.structured_content == {"total": 800}
    image, text, *_ = call_through_proxy(shop_lab, "capture_page").content
    assert (image.data, text.text) == (BASE64, "The cart is empty")
    with create_rest_client(shop_lab.server.url, shop_lab.token("bot")) as client:
        assert client.post("/v1/tools/get_cart", json={}).json()["content"][0]["text"] == NOTE


@pytest.mark.parametrize("failure", ["text", "structured", "protocol"])
def test_error_keeps_its_structured_reason(shop_lab, failure):
    error = assert_error(shop_lab.call("pay", {"failure": failure}))
    assert '{"reason":"card_expired"}' in error
    assert ("Payment failed." in error, BASE64[:16] in error) == (failure != "structured", False)
    proxied = call_through_proxy(shop_lab, "pay", {"failure": failure})
    assert (proxied.is_error, "card_expired" in proxied.content[0].text) == (True, True)


def test_bytes_reach_another_tool_by_handle_and_never_the_model(lab):
    lab.tool(lambda: {"scan": bytes(range(256))}, name="scan", description="Scan.", read_only=True)
    lab.tool(lambda data: data[:8], name="upload", description="Upload.", read_only=True)
    replies = build_tool_call("scan"), build_tool_call("upload", data="result://1/scan/base64")
    placeholder, prefix = get_tool_messages(lab, *replies)
    assert ("pass result://1/scan/base64" in placeholder, BASE64[:8] in placeholder) == (True, False)
    assert prefix == BASE64[:8]
