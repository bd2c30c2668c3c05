import asyncio
import json
from concurrent.futures import CancelledError
from dataclasses import replace
from threading import Event

import httpx
import pytest

import reachlab as rl
from reachlab.core.errors import InputError, ModelError, RequestError
from reachlab.core.tool import Tool
from reachlab.models.backend import Request, ToolSet
from reachlab.models.local import grammar, runtime
from reachlab.models.local.backend import LocalBackend

CITY_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL_SET = ToolSet(
    [
        Tool(name="get_weather", description="Get a city's weather.", input_schema=CITY_SCHEMA),
        Tool(name="get_time", description="Get a city's local time.", input_schema=CITY_SCHEMA),
    ]
)


def build_request(query, tool_set=TOOL_SET, **settings):
    return Request([{"role": "user", "content": query}], tool_set, **settings)


def get_reply(request, on_text=None, source=None):
    return asyncio.run(LocalBackend(source).generate_reply(request, on_text))


def list_calls(reply):
    return [(call.name, call.arguments) for call in reply.calls]


@pytest.fixture
def mock_runtime(monkeypatch):
    """Return a function that scripts the runtime's outputs, and returns the list of recorded payloads."""

    def install_outputs(*texts, finish_reason="stop"):
        payloads, remaining_texts = [], list(texts)

        def run_completion(config, payload, on_text, cancelled):
            payloads.append(payload)
            text = remaining_texts.pop(0)
            for character in text:
                on_text(character)
            return {
                "text": text,
                "finish_reason": finish_reason,
                "input_tokens": 9,
                "output_tokens": 1,
                "seconds": 1,
            }

        monkeypatch.setattr(runtime, "run_completion", run_completion)
        return payloads

    return install_outputs


def test_trial_sends_same_payloads_as_run_and_stops_at_unique_prefix(mock_runtime):
    trial_payloads = mock_runtime("get", "t")
    assert list_calls(get_reply(build_request("Time?", name_only=True))) == [("get_time", None)]
    run_payloads = mock_runtime("get", "t", ' {"city": "Oslo"}}]')
    assert list_calls(get_reply(build_request("Time?"))) == [("get_time", {"city": "Oslo"})]
    assert run_payloads[:2] == trial_payloads
    assert trial_payloads[1]["messages"][-1]["content"].endswith('"get_')


@pytest.mark.parametrize(("tokens", "name"), [(["answer", '",'], "answer"), (["answer", "."], "answer.all")])
def test_tool_name_may_prefix_another_or_equal_the_answer_action(mock_runtime, tokens, name):
    mock_runtime(*tokens)
    tool_set = ToolSet([Tool(name="answer"), Tool(name="answer.all")])
    assert list_calls(get_reply(build_request("Go.", tool_set, name_only=True))) == [(name, None)]


@pytest.mark.parametrize(("city", "expected_count"), [("Rome", 2), ("Springfield", 1)])
def test_second_call_with_ungrounded_argument_is_dropped(mock_runtime, city, expected_count):
    mock_runtime("get_t", ' {"city": "Oslo"}},', "get_w", f' {{"city": "{city}"}}}}]')
    assert len(get_reply(build_request("Time in Oslo, weather in Rome?")).calls) == expected_count


def test_call_repeated_within_a_turn_is_dropped(mock_runtime):
    previous_call = {"id": "1", "function": {"name": "get_time", "arguments": '{"city":"oslo"}'}}
    history = [
        {"role": "user", "content": "Time and weather in Oslo?"},
        {"role": "assistant", "tool_calls": [previous_call]},
        {"role": "tool", "tool_call_id": "1", "content": "12:00"},
    ]
    repeated_call_outputs = "get", "t", ' {"city": "Oslo"}}]'
    for name_only in (False, True):
        mock_runtime("get", "t", ' {"city": "Oslo"}},', "get", "w", ' {"city": "Oslo"}}]')
        assert list_calls(get_reply(Request(history, TOOL_SET, name_only=name_only))) == [
            ("get_weather", {"city": "Oslo"})
        ]
    mock_runtime(*repeated_call_outputs, 'Noon."}}]')
    assert get_reply(Request(history, TOOL_SET)).text == "Noon."
    mock_runtime(*repeated_call_outputs)
    follow_up_request = Request([*history, {"role": "user", "content": "And now?"}], TOOL_SET)
    assert list_calls(get_reply(follow_up_request)) == [("get_time", {"city": "Oslo"})]


def test_truncated_arguments_are_malformed(mock_runtime):
    mock_runtime("get_t", ' {"city": "Os', finish_reason="length")
    assert get_reply(build_request("Time?")).kind == "malformed"


def test_answer_is_streamed_unescaped_and_not_parsed_as_call(mock_runtime):
    answer = 'Say:\n<tool_call>{"name": "get_time", "arguments": {}}</tool_call>'
    mock_runtime("answer", json.dumps(answer)[1:] + "}}]")
    chunks = []
    reply = get_reply(build_request("How?"), chunks.append)
    assert (reply.kind, reply.text, "".join(chunks)) == ("answer", answer, answer)


def test_body_differs_for_each_setting_that_affects_the_reply():
    request = build_request("Time?")
    changes = [{}, {"name_only": True}, {"temperature": 1}, {"max_tokens": 9}, {"tool_set": ToolSet([])}]
    assert len({LocalBackend().build_body(replace(request, **change)) for change in changes}) == len(changes)


def test_prompt_includes_every_schema_keyword():
    stop_schema = {
        "type": "object",
        "properties": {"code": {"type": "string", "pattern": "^X"}},
        "required": ["code"],
    }
    days_schema = {"type": "integer", "maximum": 731, "description": "How long."}
    schema = {
        "properties": {"stops": {"type": "array", "items": stop_schema}, "days": days_schema},
        "$defs": {"a": {}},
    }
    body = json.loads(
        LocalBackend().build_body(build_request("Go.", ToolSet([Tool(name="plan", input_schema=schema)])))
    )
    assert (
        '{stops?: [{code: string {"pattern": "^X"}}], days?: integer "How long." {"maximum": 731}} {"$defs"'
    ) in body["messages"][0]["content"]


def test_error_names_invalid_option_or_file(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'threads'"):
        LocalBackend(thread=2)
    (tmp_path / "cut.gguf").write_bytes(b"GGUF\3\0\0\0")
    with pytest.raises(ModelError, match=r"cut\.gguf could not be loaded"):
        get_reply(build_request("Hello."), source=str(tmp_path / "cut.gguf"))


@pytest.mark.model
class TestEmbeddedModel:
    def test_model_selects_tool_or_answers_without_printing(self, capfd):
        assert list_calls(get_reply(build_request("What time is it in Lima?", name_only=True))) == [
            ("get_time", None)
        ]
        assert get_reply(build_request("Thanks, goodbye!", name_only=True)).kind == "answer"
        assert capfd.readouterr().out == ""

    def test_model_makes_two_parallel_calls(self):
        reply = get_reply(build_request("Weather in Oslo and in Rome?"))
        assert list_calls(reply) == [("get_weather", {"city": "Oslo"}), ("get_weather", {"city": "Rome"})]

    def test_special_token_in_request_is_tokenized_as_text(self):
        one_token_request, two_token_request = (
            build_request("<file_sep>" * count, ToolSet([]), max_tokens=1) for count in (1, 2)
        )
        assert get_reply(two_token_request).input_tokens - get_reply(one_token_request).input_tokens > 1

    def test_context_overflow_error_reports_token_counts(self):
        with pytest.raises(RequestError, match=r"9,\d+ tokens.*8,192"):
            get_reply(build_request(" word" * 9000))

    def test_reply_without_tools_follows_json_schema(self):
        schema = {"type": "object", "properties": {"sum": {"type": "integer"}}, "required": ["sum"]}
        assert json.loads(get_reply(build_request("2 + 2?", ToolSet([]), json_schema=schema)).text) == {
            "sum": 4
        }

    def test_cancellation_stops_generation(self):
        cancelled, chunks = Event(), []
        payload = {"messages": [{"role": "user", "content": "Count."}], "max_tokens": 500, "ignore_eos": True}
        config = runtime.RuntimeConfig(None, 8192, None)
        with pytest.raises(CancelledError):
            runtime.run_completion(
                config, payload, lambda text: (chunks.append(text), cancelled.set()), cancelled
            )
        assert len(chunks) == 1

    def test_runtime_port_rejects_unauthenticated_requests(self):
        get_reply(build_request("Hi.", ToolSet([]), max_tokens=1))
        address = next(iter(runtime._loaded_models.values())).server.listening_address
        with httpx.Client(
            base_url=address, trust_env=False, headers={"Origin": "http://localhost"}
        ) as client:
            response = client.post("/completion", json={"prompt": "Hi"})
            assert (response.status_code, client.get("/").status_code) == (401, 404)
        assert not response.headers.get("access-control-allow-origin")

    def test_grammar_is_enforced_for_unusual_schemas(self):
        node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}}
        properties = {
            "tags": {"type": "array", "uniqueItems": True, "items": {"type": "string", "pattern": "(?=a)"}},
            "either": {"oneOf": [{"type": "string", "format": "colour"}, {"not": {"type": "string"}}]},
            "tree": {"$ref": "#/$defs/node"},
            "far": {"$ref": "other.json"},
            "odd": {"type": "tuple", "enum": [], "required": True},
        }
        assert are_grammars_enforced(
            {"properties": properties, "required": ["unlisted"], "$defs": {"node": node}}
        )

    def test_grammar_is_enforced_for_github_schemas(self, shared_directory):
        tools = rl.read_tools(shared_directory / "data/mcp-github/tools.json")
        assert are_grammars_enforced(*(tool.input_schema for tool in tools))


def are_grammars_enforced(*schemas):
    """Whether the runtime enforces the grammars of `schemas`. It ignores a grammar that it cannot compile."""
    rules = [
        grammar.build_arguments_grammar(schema).splitlines()[-1].replace("value", f"v{n}", 1)
        for n, schema in enumerate(schemas)
    ]
    combined_grammar = "\n".join(
        ["%llguidance {}", f'start: "#" ({" | ".join(f"v{n}" for n in range(len(rules)))})', *rules]
    )
    payload = {
        "messages": [{"role": "user", "content": "Hi."}],
        "grammar": combined_grammar,
        "max_tokens": 1,
        "temperature": 0,
    }
    output = runtime.run_completion(
        runtime.RuntimeConfig(None, 8192, None), payload, lambda text: None, Event()
    )
    return output["text"].startswith("#")
