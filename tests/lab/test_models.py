"""A model that is named by a string belongs to one lab."""

import pytest

import reachlab as rl
from tests.support.fake_openai_server import FakeOpenAIServer, build_answer, build_http_error

MODEL = "openai:scripted"


def reject_temperature(body):
    if "temperature" in body:
        return build_http_error(400, "Unsupported parameter: 'temperature' is not supported with this model.")
    return build_answer("Hi.")


@pytest.fixture
def server(monkeypatch):
    with FakeOpenAIServer(build_answer("Hi.")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


def count_connections(server):
    return len(server._runner.server.connections)


def test_one_lab_reuses_its_connection(lab, server):
    lab.tool(lambda: 1, name="ping", description="Check the line.")
    lab.run("Hello.", MODEL).reply("Hello again.", MODEL)
    lab.compare([{"query": "Hello.", "expected": []}], model=MODEL, progress=False)
    assert server.request_count >= 3
    assert count_connections(server) == 1


def test_two_labs_share_no_connection_or_learned_state(lab, server, tmp_path):
    server.replies = [reject_temperature]
    with rl.Lab(tmp_path / "other") as other_lab:
        runs = [each_lab.run("Hello.", MODEL) for each_lab in (lab, lab, other_lab)]
        assert count_connections(server) == 2
    assert ["temperature" in body for body in server.requests] == [True, False, False, True, False]
    assert runs[0].resolve_model() is runs[1].resolve_model() is not runs[2].resolve_model()


def test_changed_api_key_is_used_by_the_next_run(lab, server, monkeypatch):
    for api_key in ("sk-first-test-key", "sk-second-test-key"):
        monkeypatch.setenv("OPENAI_API_KEY", api_key)
        lab.run("Hello.", MODEL)
    assert [headers["Authorization"] for headers in server.headers] == [
        "Bearer sk-first-test-key",
        "Bearer sk-second-test-key",
    ]
