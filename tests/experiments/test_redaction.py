"""No experiment sends, stores or reports a secret."""

import pytest

import reachlab as rl
from tests.support.fake_openai_server import FakeOpenAIServer, build_answer, build_tool_call

SECRET = "declared-0b7e55aa"
SCHEMA = {"type": "object", "properties": {"code": {"type": "string", "description": f"Like {SECRET}."}}}
CASES = [
    {
        "messages": [
            {"role": "system", "content": f"The code is {SECRET}."},
            {"role": "user", "content": f"Open door {index} with {SECRET}"},
        ],
        "expected": "unlock",
        "arguments": {"code": SECRET},
    }
    for index in range(20)
]
OPERATIONS = {
    "compare": lambda lab, model: lab.compare(CASES, model=model),
    "inline_variant": lambda lab, model: lab.compare(CASES, {"w": {"unlock": f"Try {SECRET}"}}, model),
    "whole_runs": lambda lab, model: lab.compare(CASES, model=model, results={"unlock": {"echo": SECRET}}),
    "estimate": lambda lab, model: lab.estimate(CASES, model=model),
    "request": lambda lab, model: lab.request(CASES[0], "v", model),
    "explore": lambda lab, model: lab.explore(CASES, "v", model=model),
    "confirm": lambda lab, model: lab.confirm(CASES, "v", model),
    "improve": lambda lab, model: lab.improve(CASES, model, variant="v"),
    "ablate": lambda lab, model: lab.ablate("unlock", CASES, model),
    "workbench": lambda lab, model: lab.workbench(CASES, model, variant="v"),
    "suggest_cases": lambda lab, model: lab.suggest_cases(lab.folder / "cases.csv", model),
}


@pytest.fixture
def server():
    def respond_with_marker(body):
        if not body.get("tools") or body["messages"][-1]["role"] == "tool":
            return build_answer(f"1. Open door number {len(fake_server.requests)} for me, please.")
        return build_tool_call(body["tools"][0]["function"]["name"], code="[secret]")

    with FakeOpenAIServer(respond_with_marker) as fake_server:
        yield fake_server


@pytest.mark.parametrize("operation", OPERATIONS)
def test_declared_secret_is_not_sent_stored_or_reported(lab, server, operation):
    lab.secret(SECRET)
    description = f"Unlock a door. The default is {SECRET}."
    lab.load([{"name": "unlock", "description": description, "input_schema": SCHEMA}])
    lab.variant("v", {"unlock": f"Open with {SECRET}."}, system=f"Remember {SECRET}.")
    result = OPERATIONS[operation](lab, server.create_model())
    views = [getattr(result, name, str)() for name in ("__repr__", "_repr_html_", "to_dict")]
    stored = [file.read_bytes() for file in lab.folder.iterdir() if file.is_file()]
    assert bool(server.requests) == (operation not in ("estimate", "request", "workbench"))
    assert SECRET not in f"{server.requests}{views}{stored}"


def test_result_reports_redaction_and_scores_the_marker(lab, server, monkeypatch):
    monkeypatch.setenv("DOOR_TOKEN", SECRET)
    lab.load([{"name": "unlock", "description": "Unlock.", "input_schema": SCHEMA}])
    comparison = lab.compare(CASES, model=server.create_model())
    assert "replaced by [secret]" in repr(comparison)
    assert comparison.trials["arguments_correct"].all()
    assert SECRET not in str(server.requests)


def test_inferred_secret_that_is_a_word_changes_no_request(lab, server, monkeypatch):
    lab.load({"postgres_query": "Query postgres."})
    case = {"query": "Ask postgres.", "expected": "postgres_query"}
    expected = lab.request(case, model=server.create_model())
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    assert lab.request(case, model=server.create_model()) == expected
    lab.secret("postgres")
    with pytest.raises(rl.InputError, match="contains a secret"):
        lab.compare([case], model=server.create_model())
