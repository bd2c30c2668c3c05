"""The effect of provider errors on scores and runs. tests/models/ tests each error type."""

import pytest

from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    RawResponse,
    build_http_error,
    build_stream,
    build_tool_call,
    get_query,
    split_into_chunks,
)
from tests.support.sample_tools import DONE, SampleTools

MAIL_CALL = build_tool_call("send_mail", to="ann")
FAILURES = {
    "limit": build_http_error(429, headers={"Retry-After": "0"}),
    "stall": RawResponse(" ", after_body="stall"),
    # The tool call is complete, but the stream ends before the finish reason.
    "dropped stream": build_stream(*split_into_chunks(MAIL_CALL)[:-2], send_done=False, after_body="drop"),
    "page": RawResponse("<!DOCTYPE html><title>Sign in</title>", content_type="text/html"),
}


@pytest.fixture(params=FAILURES)
def failure(request):
    return FAILURES[request.param]


def create_model_without_retries(server, failure):
    return server.create_model(retries=0, concurrency=1, timeout=1 if failure is FAILURES["stall"] else 60)


def test_provider_error_is_neither_scored_nor_cached(lab, failure):
    SampleTools().register_tools(lab)
    cases = [{"query": str(index), "expected": "get_rate"} for index in range(6)]
    failing_queries = {"3"}
    with FakeOpenAIServer(
        lambda body: (
            failure if get_query(body) in failing_queries else build_tool_call("get_rate", base="USD")
        )
    ) as server:
        trials = lab.compare(cases, model=create_model_without_retries(server, failure)).trials.set_index(
            "query"
        )
        assert trials.outcome["3"] == "provider_error"
        assert set(trials.outcome) <= {"correct", "provider_error"}
        failing_queries.clear()
        rerun = lab.compare(cases, model=server.create_model())
    assert (rerun.summary.accuracy[0], rerun.trials.set_index("query").cached["3"]) == (1, False)


def test_provider_error_stops_run_without_call_and_run_resumes(lab, failure):
    sample_tools = SampleTools().register_tools(lab)
    with FakeOpenAIServer(failure) as server:
        run = lab.run("Mail Ann.", create_model_without_retries(server, failure))
        assert (run.status, run.steps, lab.calls().empty) == ("provider_error", [], True)
        server.replies = [MAIL_CALL, DONE]
        lab.approve(lab.resume(run, server.create_model()).ticket)
    assert (run.answer, sample_tools.sent) == ("Done.", ["ann"])
