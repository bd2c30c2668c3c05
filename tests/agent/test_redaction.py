"""A model receives no secret and cannot write a marker back, but can still forward a token."""

import json

import pytest

import reachlab as rl
from tests.support.fake_openai_server import build_answer, build_tool_call

TOKEN = "made-up-4c1d9e70"
DECLARED = "declared-0b7e55aa"
URL = f"https://example.com/file?token={TOKEN}"


@pytest.fixture
def received():
    return []


@pytest.fixture
def register_tools(lab, received, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")

    def register_in_lab(target):
        def record_arguments(**arguments):
            received.append(arguments)

        login = {"access_token": TOKEN, "api_key": DECLARED, "download_url": URL}
        target.secret(DECLARED)
        target.tool(lambda: login, name="login", description="Log in.", read_only=True)
        target.tool(lambda: "image: postgres:17", name="postgres_read", description="Read.", read_only=True)
        target.tool(record_arguments, name="send", description="Send.", approval=False)
        target.tool(record_arguments, name="confirm", description="Confirm.", approval=True)
        return target

    register_in_lab(lab)
    return register_in_lab


pytestmark = pytest.mark.usefixtures("register_tools")


def get_first_result(body):
    return next(message["content"] for message in body["messages"] if message["role"] == "tool")


def forward_first_result(tool, build_arguments):
    return lambda body: build_tool_call(tool, build_arguments(json.loads(get_first_result(body))))


def read_stored_text(lab):
    return str([file.read_bytes() for file in lab.folder.glob("lab.sqlite*")])


@pytest.mark.parametrize("tool", ["send", "confirm"])
@pytest.mark.parametrize(
    "build_arguments",
    [
        lambda login: {"token": login["access_token"]},
        lambda login: {"session": login["access_token"]},
        lambda login: {"headers": {"Authorization": f"Bearer {login['access_token']}"}},
        lambda login: {"url": login["download_url"]},
    ],
    ids=["token", "session", "header", "url"],
)
def test_model_forwards_token_without_receiving_it(lab, start_server, received, tool, build_arguments):
    server = start_server(
        build_tool_call("login"), forward_first_result(tool, build_arguments), build_answer("Done.")
    )
    run = lab.run("Log in.", model=server.create_model(), show=False)
    if run.ticket:
        lab.approve(run.ticket)
    assert received == [build_arguments({"access_token": TOKEN, "download_url": URL})]
    assert run.calls[0].value["access_token"] == TOKEN
    assert TOKEN not in f"{server.requests}{run}{run.to_dict()}{read_stored_text(lab)}"


@pytest.mark.parametrize(
    "build_arguments",
    [
        lambda login: {"body": login["access_token"]},
        lambda login: {"body": f"Here: {login['access_token']}"},
        lambda login: {"body": login["download_url"]},
        lambda login: {"url": login["download_url"].replace("example.com", "example.org")},
        lambda login: {"api_key": login["api_key"]},
    ],
    ids=["body", "sentence", "url_in_body", "other_host", "declared_secret"],
)
def test_marker_is_not_restored_elsewhere(lab, start_server, received, build_arguments):
    server = start_server(
        build_tool_call("login"), forward_first_result("send", build_arguments), build_answer("Done.")
    )
    run = lab.run("Log in.", model=server.create_model(), show=False)
    assert [result.status for result in run.calls] == ["ok", "invalid"]
    assert received == []


def test_reference_belongs_to_its_agent(lab, start_server, received):
    run = lab.run(
        "Log in.",
        model=start_server(build_tool_call("login"), build_answer("Done.")).create_model(),
        show=False,
    )
    lab.grant(["send"], "bot")
    reference = run.calls[0].to_dict()["value"]["access_token"]
    assert lab.call("send", {"token": reference}, "bot").status == "invalid"
    assert received == []


@pytest.mark.parametrize("first_tool", ["postgres_read", "login"])
def test_resumed_run_cannot_write_a_marker_back(lab, start_server, received, register_tools, first_tool):
    def write_back(body):
        text = get_first_result(body)
        return build_tool_call(
            "send", token=json.loads(text)["access_token"] if first_tool == "login" else text
        )

    server = start_server(build_tool_call(first_tool), write_back, build_answer("Done."))
    run_id = lab.run("Go.", model=server.create_model(), max_steps=1, show=False).id
    lab.close()
    with register_tools(rl.Lab(lab.folder)) as restarted:
        run = restarted.resume(run_id, model=server.create_model(), max_steps=5, show=False)
        assert (run.calls[0].value, run.calls[0].ok, run.calls[1].status) == (None, False, "invalid")
    assert server.requests[1]["messages"][1]["tool_calls"][0]["function"]["name"] == first_tool
    assert received == []


@pytest.mark.parametrize("source", ["query", "system", "variant", "description"])
def test_prompt_is_redacted_and_its_marker_is_refused(lab, start_server, received, source):
    text = f"The code is {DECLARED}."
    options = {
        "system": {"system": text},
        "variant": {"variant": rl.Variant(name="v", tools={"send": text})},
    }.get(source, {})
    lab.tool(lambda: 1, name="other", description=text if source == "description" else "Other.")
    server = start_server(build_tool_call("send", body="Code: [secret]!"), build_answer("Done."))
    run = lab.run(text if source == "query" else "Go.", model=server.create_model(), show=False, **options)
    assert (run.calls[0].status, received) == ("invalid", [])
    assert DECLARED not in f"{server.requests}{read_stored_text(lab)}"


def test_literal_marker_passes_in_a_run_that_saw_no_redaction(lab, start_server, received):
    lab.run(
        "Read.",
        model=start_server(build_tool_call("postgres_read"), build_answer("Done.")).create_model(),
        show=False,
    )
    server = start_server(build_tool_call("send", body="Logs show [secret] instead."), build_answer("Done."))
    lab.run("Write that logs show [secret] instead.", model=server.create_model(), show=False)
    assert received == [{"body": "Logs show [secret] instead."}]
