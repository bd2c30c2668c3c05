"""Runs on each backend: approvals that outlive their process, and what is stored of a reply."""

import pytest

import reachlab as rl
from tests.support.fake_openai_server import build_answer, build_tool_call
from tests.support.scripted_models import serve_model

REPLIES = build_tool_call("refund", order=7), build_answer("Refunded.")


def open_lab(directory):
    lab = rl.Lab(directory)

    @lab.tool(approval=True)
    def refund(order: int) -> str:
        """Refund an order."""
        return f"Refunded {order}."

    return lab


def start_waiting_run(directory, model):
    with open_lab(directory) as lab:
        run = lab.run("Refund order 7.", model, show=lambda _: None)
        assert run.status == "waiting"
        return run.id, run.ticket


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_run_resumes_after_a_restart_with_its_reasoning(api, tmp_path):
    with serve_model(api, *REPLIES, is_reasoning_model=True) as (model, server):
        run_id, ticket = start_waiting_run(tmp_path, model)
        with open_lab(tmp_path) as lab:
            lab.approve(ticket)
            run = lab.resume(run_id)
    assert run.answer == "Refunded."
    first_response, last_body = server.responses[0], server.bodies[-1]
    if api == "messages":
        assert last_body["messages"][1]["content"] == first_response["content"]
    else:
        assert last_body["input"][1:-1] == first_response["output"]
    assert "temperature was dropped" in repr(run)
    assert ("the Responses API was used" in repr(run)) == (api == "chat")


@pytest.mark.parametrize(
    ("kind", "expected_call"),
    [
        ("azure", "rl.Model('openai:scripted', client=AsyncAzureOpenAI(...))"),
        ("custom", "rl.Model(backend=HttpBackend(...))"),
    ],
)
def test_run_with_a_client_or_backend_says_what_it_needs_to_resume(kind, expected_call, tmp_path):
    with serve_model(kind, *REPLIES) as (model, server):
        run_id, ticket = start_waiting_run(tmp_path, model)
        with open_lab(tmp_path) as lab:
            assert expected_call in lab.approve(ticket).note
            for resume in (lambda: lab.resume(run_id), lab.trace(run_id).wait):
                with pytest.raises(rl.InputError) as caught:
                    resume()
                assert f"lab.resume({run_id!r}, model={expected_call})" in str(caught.value)
            assert (lab.trace(run_id).status, server.request_count) == ("waiting", 1)
            assert lab.resume(run_id, model=model).answer == "Refunded."


@pytest.mark.parametrize("api", ["responses", "messages"])
def test_secret_argument_is_not_stored_with_the_reasoning(api, tmp_path):
    call = build_tool_call("log_in", password="correct-horse")
    call["choices"][0]["message"]["reasoning_content"] = "The password is correct-horse."
    with (
        serve_model(api, call, build_answer("Done."), is_reasoning_model=True) as (model, _),
        rl.Lab(tmp_path) as lab,
    ):

        @lab.tool(read_only=True)
        def log_in(password: str) -> bool:
            """Log in."""
            return True

        run = lab.run("Log in.", model)
        assert "earlier reasoning" not in repr(run)
        assert run.reply("Thanks.").answer == "Done."
    assert not any(b"correct-horse" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
