"""One rule decides which arguments and result fields are credentials."""

import json

import pytest

VALUE = "made-up-4c1d9e70"
CREDENTIAL_NAMES = [
    *("new_password", "passwd", "pwd", "password_confirmation", "cache_password", "passphrase", "otp"),
    *("private_key", "apiKey", "X-Api-Key", "aws_secret_access_key", "stripe_key", "secret", "client_secret"),
    *("token", "accessToken", "refresh_token", "project_token", "jwt", "bearer", "Authorization", "auth"),
    *("cookie", "credentials"),
]
ORDINARY_FIELDS = {
    **dict.fromkeys(("page_token", "nextPageToken", "continuation_token", "sort_key", "key"), VALUE),
    **dict.fromkeys(("keyword", "author", "path", "public_key", "idempotency_key", "key_id"), VALUE),
    "max_tokens": 4096,
    "tokens": ["understanding", "2027"],
    "token": "ETH",
    "token_type": "Bearer",
    "token_expires_at": "2027-01-01T00-00",
    "s3_key": "reports/2027/january.pdf",
    "key_points": ["Revenue grew 12 percent."],
    "pwd": "/srv/application",
    "monkey": "capuchin",
    "has_password": True,
    "next": f"https://example.com/items?page_token={VALUE}&key=colour",
    "labels": '{"password": "Password"}',
}


@pytest.fixture
def echo(lab):
    lab.tool(lambda **fields: fields, name="echo", description="Return the arguments.")


def read_stored_bytes(lab):
    return b"".join(file.read_bytes() for file in lab.folder.glob("lab.sqlite*"))


def test_credential_arguments_are_redacted(lab):
    lab.tool(lambda **fields: len(fields), name="count", description="Count the arguments.")
    fields = {name: f"{VALUE}{index:03}" for index, name in enumerate(CREDENTIAL_NAMES)}
    assert lab.call("count", fields).arguments == dict.fromkeys(fields, "[secret]")
    assert VALUE.encode() not in read_stored_bytes(lab)


def test_nested_result_fields_are_redacted(lab):
    fields = {name: f"{VALUE}{index:03}" for index, name in enumerate(CREDENTIAL_NAMES)}
    lab.tool(lambda: {"rows": [fields]}, name="read", description="Read.")
    result = lab.call("read")
    assert result.value == {"rows": [fields]}
    assert result.to_dict()["value"] == {"rows": [dict.fromkeys(fields, "[secret]")]}


@pytest.mark.parametrize(
    "value",
    [
        json.dumps({"access_token": VALUE}, indent=2),
        {"url": f"https://example.com/file?api_key={VALUE}&page=2"},
        f"postgresql://shop:{VALUE}@localhost/shop",
        {"headers": [{"name": "Authorization", "value": f"Bearer {VALUE}"}]},
        {"credentials": {"user": "ada", "key": VALUE}},
        {"api_keys": [VALUE]},
        {"token": VALUE, "message": f"Your token is {VALUE}."},
    ],
    ids=["json_text", "url_parameter", "url_password", "pair", "object", "list", "copy"],
)
def test_credentials_in_other_shapes_are_redacted(lab, value):
    lab.tool(lambda: value, name="read", description="Read.")
    lab.tool(lambda data: None, name="write", description="Write.")
    results = [lab.call("write", {"data": value}), lab.call("read")]
    assert results[1].value == value
    assert VALUE not in f"{results}{read_stored_bytes(lab)}"


def test_ordinary_fields_are_not_redacted(lab, echo):
    result = lab.call("echo", ORDINARY_FIELDS)
    assert result.arguments == result.to_dict()["value"] == ORDINARY_FIELDS


def test_returned_token_is_redacted_under_any_name_in_later_calls(lab, echo):
    lab.tool(lambda: {"access_token": VALUE}, name="login", description="Log in.")
    token = lab.call("login").value["access_token"]
    assert lab.call("echo", {"line": f"Use {token}"}).value == {"line": f"Use {VALUE}"}
    assert VALUE.encode() not in read_stored_bytes(lab)


def test_ticket_and_deferred_edit_store_no_credential(lab, reopen_lab):
    lab.tool(lambda **fields: None, name="rotate", description="Rotate a key.", approval=True)
    assert lab.ticket(lab.call("rotate", {"private_key": VALUE})).arguments == {"private_key": "[secret]"}
    ticket = lab.call("rotate", {}).ticket
    assert reopen_lab().approve(ticket, {"private_key": VALUE}).status == "invalid"
    assert VALUE.encode() not in read_stored_bytes(lab)


def test_imported_log_stores_no_credential(lab):
    function = {"name": "login", "arguments": json.dumps({"new_password": f"{VALUE}-a"})}
    messages = [
        {"role": "user", "content": "Log in."},
        {"role": "assistant", "tool_calls": [{"id": "1", "function": function}]},
        {"role": "tool", "tool_call_id": "1", "content": json.dumps({"refreshToken": f"{VALUE}-b"})},
        {"role": "assistant", "content": f"The token is {VALUE}-b."},
    ]
    assert lab.import_log([{"messages": messages}]).calls == 1
    assert VALUE.encode() not in read_stored_bytes(lab)


def test_streamed_credential_is_redacted(lab):
    @lab.tool
    def stream():
        """Stream a token."""
        yield {"access_token": VALUE}

    chunks = []
    assert lab.call("stream", emit=chunks.append).value == [{"access_token": VALUE}]
    assert chunks == [{"access_token": "[secret]"}]
