import asyncio
import itertools
import json
import sqlite3
from contextlib import closing

import pytest

import reachlab as rl
from reachlab.agent.loop import ReactLoop
from reachlab.agent.transcript import Transcript
from tests.support.fake_openai_server import (
    build_answer,
    build_completion,
    build_http_error,
    build_tool_call,
    build_tool_calls,
    get_tool_descriptions,
)
from tests.support.sample_tools import DONE, get_tool_results

USD, EUR = build_tool_call("get_rate", base="USD"), build_tool_call("get_rate", base="EUR")


def test_run_calls_tools_and_answers(lab, sample_tools, start_server):
    server = start_server(
        build_tool_calls(("get_rate", {"base": "USD"}), text="I need the rate."), build_answer("710 yuan.")
    )
    run = lab.run("What is 100 USD in yuan?", server.create_model())
    assert (run.status, run.answer) == ("answered", "710 yuan.")
    assert [(result.status, result.value) for result in run.calls] == [("ok", 7.1)]
    assert get_tool_results(server.requests[1]) == ["7.1"]
    assert server.requests[0]["temperature"] == 0
    assert "Thought: I need the rate." in repr(run)
    assert json.loads(json.dumps(run.to_dict()))["calls"][0]["value"] == 7.1


def test_first_step_request_equals_trial_request(lab, sample_tools, start_server):
    server = start_server(DONE)
    lab.variant("terse", {"get_rate": {"name": "rate", "description": "Rates."}}, system="Be brief.")
    lab.run("Rate?", server.create_model(), "terse")
    assert server.requests == [lab.request("Rate?", "terse", server.create_model())]


def test_text_protocol_streams_drafts_to_watcher(lab, sample_tools, start_server):
    step = 'Thought: I need the rate first.\nAction: get_rate\nAction Input: {"base": "EUR"}'
    server, drafts = start_server(build_answer(step), build_answer("Final Answer: 7.7")), []
    run = lab.run(
        "Rate?", server.create_model(protocol="text"), show=lambda run: drafts.append(run.record.draft)
    )
    assert (run.answer, sample_tools.rate_requests) == ("7.7", ["EUR"])
    assert "Observation: 7.7" in server.requests[1]["messages"][-1]["content"]
    assert any(draft and "I need" in draft and "Action" not in draft for draft in drafts)


def test_parallel_calls_run_concurrently_and_results_keep_their_order(lab, start_server):
    barrier = asyncio.Barrier(3)

    @lab.tool(read_only=True)
    async def wait_at_barrier(number: int) -> int:
        """Wait for the others."""
        await barrier.wait()
        return number

    server = start_server(
        build_tool_calls(*(("wait_at_barrier", {"number": number}) for number in (3, 1, 2))), DONE
    )
    asyncio.run(lab.arun("Wait.", server.create_model()))
    assert get_tool_results(server.requests[1]) == ["3", "1", "2"]


def test_invalid_calls_and_malformed_replies_are_reported_to_model(lab, sample_tools, start_server):
    server = start_server(
        build_tool_call("get_rate", base=5),
        build_tool_call("get_rates", base="USD"),
        build_tool_calls(("get_rate", {"base": "EUR"}), ("get_rate", '{"base": "US')),
        build_completion({"content": "Let me"}, "length"),
        USD,
        DONE,
    )
    run = lab.run("Rate?", server.create_model())
    invalid, unknown, skipped, truncated, valid = get_tool_results(server.requests[-1])
    assert "base" in invalid
    assert "Did you mean 'get_rate'?" in unknown
    assert "could not be read" in truncated
    assert skipped.startswith("No call in this reply was run.")
    assert "cut off" in server.requests[4]["messages"][-1]["content"]
    assert (valid, sample_tools.rate_requests) == ("7.1", ["USD"])
    assert [result.status for result in run.calls] == ["invalid", "invalid", "ok"]


def test_run_stops_at_max_steps_and_resumes_with_higher_limit(lab, sample_tools, start_server):
    replies = itertools.cycle([USD, EUR])
    server = start_server(lambda _: next(replies))
    run = lab.run("Rate?", server.create_model())
    assert (run.status, server.request_count) == ("max_steps", 10)
    with pytest.raises(rl.ReachlabError, match="no answer after 10 steps"):
        _ = run.answer
    assert (lab.resume(run).status, server.request_count) == ("max_steps", 10)
    assert (lab.resume(run, max_steps=12).status, server.request_count) == ("max_steps", 12)


def test_repeated_call_is_warned_once_then_ends_run(lab, sample_tools, start_server):
    server = start_server(USD)
    run = lab.run("Rate?", server.create_model())
    assert (run.status, server.request_count) == ("max_steps", 3)
    assert "kept repeating" in run.error
    assert ["Do not repeat" in text for text in get_tool_results(server.requests[-1])] == [False, True]


def test_repeated_call_has_no_second_effect_or_ticket(lab, sample_tools, start_server):
    for decide, expected_recipients in ((lab.reject, []), (lab.approve, ["ann"])):
        run = lab.run("Mail.", start_server(build_tool_call("send_mail", to="ann")).create_model())
        decide(run.ticket)
        assert (run.status, sample_tools.sent, lab.approvals()) == ("max_steps", expected_recipients, [])


def test_polling_with_changing_results_is_not_a_repeat(lab, start_server):
    counter = itertools.count()
    lab.tool(lambda: next(counter), name="poll", description="Poll.", read_only=True)
    server = start_server(*[build_tool_call("poll")] * 4, DONE)
    assert lab.run("Poll.", server.create_model()).answer == "Done."
    assert get_tool_results(server.requests[-1]) == ["0", "1", "2", "3"]


@pytest.mark.parametrize("status", [500, 401])
def test_provider_error_ends_run_and_resume_repeats_no_call(lab, sample_tools, start_server, status):
    run = lab.run(
        "Rate?", start_server(USD, build_http_error(status, "Out of order"), DONE).create_model(retries=0)
    )
    assert run.status == "provider_error"
    with pytest.raises(rl.ReachlabError, match="Out of order"):
        _ = run.answer
    assert (lab.resume(run.id).answer, sample_tools.rate_requests) == ("Done.", ["USD"])


def test_model_gets_variant_names_and_gateway_gets_registered_names(lab, sample_tools, start_server):
    lab.variant("short", {"get_rate": {"name": "yuan_for"}})
    server = start_server(
        build_tool_call("yuan_four"),
        build_tool_call("yuan_for"),
        build_tool_call("yuan_for", base="USD"),
        DONE,
    )
    example = {"query": "Euro?", "calls": [{"tool": "get_rate", "result": 7.7}], "answer": "7.7"}
    run = lab.run("Rate?", server.create_model(), "short", examples=[example])
    assert (run.calls[-1].tool, run.calls[-1].value) == ("get_rate", 7.1)
    assert "get_rate" not in json.dumps(server.requests)


def test_tool_list_reflects_grant_and_registry_changes_between_steps(lab, sample_tools, start_server):
    lab.grant(["get_rate", "late"], agent="clerk")

    def change_tools(_):
        lab.tool(lambda: 1, name="late", description="New.")
        lab.ban("get_rate", agent="clerk")
        return build_tool_calls(("get_rate", {"base": "USD"}), ("send_mail", {"to": "ann"}))

    server = start_server(change_tools, DONE)
    run = lab.run("Rate?", server.create_model(), agent="clerk")
    assert [list(get_tool_descriptions(request)) for request in server.requests] == [["get_rate"], ["late"]]
    assert [result.status for result in run.calls] == ["denied", "denied"]


def test_edited_variant_invalidates_selection_cache(lab, sample_tools, start_server):
    server = start_server(DONE)
    for text in ("One.", "Two."):
        lab.variant("v", {"get_rate": text})
        lab.run("Rate?", server.create_model(), "v")
        assert get_tool_descriptions(server.requests[-1])["get_rate"] == text


def test_reply_keeps_conversation_history_and_grants(lab, sample_tools, start_server):
    lab.agent("guest")
    server = start_server(build_answer("I cannot."), USD, build_answer("7.1"), DONE)
    first = lab.run("Rate?", server.create_model(), agent="guest", system="Be brief.")
    assert "has no tools" in repr(first)
    lab.grant("get_rate", conversation=first.conversation)
    last = first.reply("Try again.").reply("Thanks.")
    contents = [message["content"] for message in server.requests[-1]["messages"]]
    assert contents == ["Be brief.", "Rate?", "I cannot.", "Try again.", None, "7.1", "7.1", "Thanks."]
    with rl.Lab(lab.folder) as other_lab:
        assert [message["content"] for message in other_lab.trace().messages(before=1)] == contents
        assert other_lab.trace().conversation == last.conversation == first.id
    lab.run("Rate?", server.create_model(), agent="guest")
    assert not get_tool_descriptions(server.requests[-1])


def test_examples_load_from_runs_and_files(lab, sample_tools, start_server, tmp_path):
    example_run = lab.run(
        "Dollar?", start_server(build_tool_call("get_rate"), USD, build_answer("7.1 yuan.")).create_model()
    )
    file = tmp_path / "examples.yaml"
    file.write_text(
        "- query: Dollar?\n  calls: [{tool: get_rate, arguments: {base: USD}, result: 7.1}]\n"
        "  answer: 7.1 yuan."
    )
    server = start_server(DONE)
    for examples in ([example_run], file):
        lab.run("Euro?", server.create_model(), examples=examples)
        assert get_tool_results(server.requests[-1]) == ["7.1"]
    assert server.requests[0] == server.requests[1]


def test_plan_precedes_first_step_and_is_not_counted(lab, sample_tools, start_server):
    server = start_server(build_answer("1. get_rate"), USD, DONE)
    run = lab.run("Rate?", server.create_model(), plan=True, max_steps=2)
    plan_request, step_request, _ = server.requests
    assert not get_tool_descriptions(plan_request)
    assert "get_rate: Get a currency's rate" in plan_request["messages"][0]["content"]
    assert step_request["messages"][0]["content"].endswith("1. get_rate")
    assert run.answer == "Done."
    assert "Plan: 1. get_rate" in repr(run)


@pytest.mark.model
def test_top_k_selects_search_matches_and_previously_called_tools(lab, sample_tools, start_server):
    server = start_server(USD, DONE)
    lab.run("What is a dollar worth?", server.create_model(), top_k=1).reply("Email it to Ann.")
    tool_lists = [list(get_tool_descriptions(request)) for request in server.requests]
    assert tool_lists == [["get_rate"], ["get_rate"], ["send_mail", "get_rate"]]


def test_large_result_adds_read_result_tool(lab, start_server):
    lab.tool(lambda: "x" * 9000 + "END", name="dump", description="Dump.", read_only=True)
    server = start_server(
        build_tool_call("dump"), build_tool_call("read_result", handle="result://1", offset=8999), DONE
    )
    run = lab.run("Dump.", server.create_model())
    assert [list(get_tool_descriptions(request)) for request in server.requests[:2]] == [
        ["dump"],
        ["dump", "read_result"],
    ]
    assert get_tool_results(server.requests[-1])[1].startswith("xEND")
    assert len(run.calls[0].value) == 9003
    assert len(repr(run)) < 2000


def test_log_joins_steps_to_calls_and_tool_lists(lab, sample_tools, start_server):
    run = lab.run("Rate?", start_server(USD, DONE).create_model())
    with closing(sqlite3.connect(lab.folder / "lab.sqlite")) as db:
        runs = db.execute("SELECT id, agent, model, status, steps, calls, input_tokens, query FROM runs")
        assert runs.fetchall() == [(run.id, "owner", "openai:scripted", "answered", 2, 1, 990, "Rate?")]
        joined = db.execute(
            "SELECT step, tool, at >= started_at, steps.model_ms > 0, json_extract(tools, '$[1].name')"
            " FROM steps JOIN calls USING (run, step) JOIN offers ON offers.hash = offer"
        )
        assert joined.fetchall() == [(1, "get_rate", 1, 1, "send_mail")]


def test_trace_escapes_markup_and_control_characters(lab, sample_tools, start_server):
    markup = "<img src=x>\x1b[2J\u202e\nAnswer: yes"
    run = lab.run(
        markup,
        start_server(
            build_tool_calls((markup, {markup: markup}), ("send_mail", {"to": markup}), text=markup)
        ).create_model(),
    )
    assert run.status == "waiting"
    assert "<img" not in run._repr_html_()
    assert not {"\x1b", "\u202e"} & set(run._repr_html_() + repr(run))
    assert "\nAnswer" not in repr(run)


def test_run_with_lone_surrogates_is_saved(lab, sample_tools, start_server):
    run = lab.run(
        "half \ud83d", start_server(build_tool_call("get_rate", '{"base": "\\ud83d"}'), DONE).create_model()
    )
    assert (run.answer, sample_tools.rate_requests) == ("Done.", [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"query": " "}, "query must be a non-empty string"),
        ({"max_step": 3}, "Did you mean 'max_steps'"),
        ({"max_steps": 0}, "max_steps"),
        ({"examples": [{"query": "Hi"}]}, "examples.0.answer"),
        ({"variant": "nope"}, "no variant is named"),
        ({"agent": None}, "agent"),
        ({"conversation": 5}, "conversation"),
    ],
)
def test_invalid_option_is_rejected_before_any_model_request(
    lab, sample_tools, start_server, options, message
):
    server = start_server(DONE)
    with pytest.raises(rl.InputError, match=message):
        lab.run(**{"query": "Rate?", "model": server.create_model()} | options)
    assert server.request_count == 0


def test_loop_runs_without_gateway(start_server):
    class StubToolProvider:
        def get_tools(self):
            return {"get_rate": rl.Tool(name="get_rate")}

        async def execute_call(self, step, index):
            action = step.actions[index]
            return rl.Result("ok", action.tool, action.arguments, 9), "nine"

    server, transcript = start_server(USD, DONE), Transcript("Rate?")
    asyncio.run(ReactLoop(transcript, server.create_model(), StubToolProvider()).run_steps())
    assert (transcript.status, get_tool_results(server.requests[-1])) == ("answered", ["nine"])
