"""Spans, as the OpenTelemetry SDK receives them."""

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

import reachlab as rl
from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    build_answer,
    build_http_error,
    build_tool_call,
    build_tool_calls,
)


@pytest.fixture
def provider(lab):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.get_spans = lambda: sorted(exporter.get_finished_spans(), key=lambda span: span.start_time)

    @lab.tool(read_only=True)
    def login(city: str, password: str = "") -> str:
        with provider.get_tracer("test").start_as_current_span("inside"):
            pass
        if city == "Atlantis":
            raise rl.ToolError(f"{city} refused {password}")
        return f"{city} takes key-0123456789"

    lab.secret("key-0123456789")
    return provider


def list_span_parents(spans):
    names = {span.context.span_id: span.name for span in spans}
    return sorted((span.name, names[span.parent.span_id] if span.parent else "") for span in spans)


def run_login_agent(lab):
    login_calls = build_tool_calls(
        *(("login", {"city": city, "password": "hunter2-secret"}) for city in ("Oslo", "Atlantis"))
    )
    with FakeOpenAIServer(login_calls, build_answer("Oslo took hunter2-secret.")) as server:
        lab.run("Log in to Oslo with hunter2-secret.", server.create_model())


def test_spans_are_recorded_only_while_enabled(lab, provider):
    lab.call("login", {"city": "Oslo"})
    lab.telemetry(provider=provider)
    lab.telemetry(False)
    lab.call("login", {"city": "Oslo"})
    assert {span.name for span in provider.get_spans()} == {"inside"}


def test_spans_nest_and_contain_no_payload(lab, provider):
    lab.telemetry(provider=provider)
    with provider.get_tracer("test").start_as_current_span("app"):
        run_login_agent(lab)
    spans, agent = provider.get_spans(), "invoke_agent owner"
    repeated_spans = [
        ("chat scripted", agent),
        ("execute_tool login", agent),
        ("inside", "execute_tool login"),
    ]
    assert list_span_parents(spans) == sorted([("app", ""), (agent, "app"), *repeated_spans * 2])
    chat_span = spans[2]
    assert (chat_span.kind, chat_span.attributes["gen_ai.operation.name"]) == (SpanKind.CLIENT, "chat")
    assert (
        chat_span.attributes["gen_ai.provider.name"],
        chat_span.attributes["gen_ai.usage.input_tokens"],
    ) == (
        "openai",
        90,
    )
    [failed_span] = [span for span in spans if span.status.status_code is StatusCode.ERROR]
    assert (failed_span.attributes["error.type"], failed_span.attributes["gen_ai.tool.name"]) == (
        "error",
        "login",
    )
    exported = "".join(span.to_json() for span in spans)
    assert not any(text in exported for text in ("Oslo", "Atlantis", "hunter2", "key-0123"))


def test_payloads_contain_no_secret(lab, provider):
    lab.telemetry(provider=provider, payloads=True)
    run_login_agent(lab)
    exported = "".join(span.to_json() for span in provider.get_spans())
    assert all(text in exported for text in ("Oslo takes", "Atlantis refused", "Log in to Oslo", "Oslo took"))
    assert "hunter2" not in exported and "key-0123" not in exported


def test_approved_call_span_is_child_of_pending_span(lab, provider):
    lab.tool(lambda: "paid", name="pay")
    lab.telemetry(provider=provider)
    with FakeOpenAIServer(build_tool_call("pay"), build_answer("Paid.")) as server:
        lab.approve(lab.run("Pay.", server.create_model()).tickets[0])
    pending_span, executed_span = (span for span in provider.get_spans() if span.name == "execute_tool pay")
    assert [span.attributes["reachlab.status"] for span in (pending_span, executed_span)] == ["pending", "ok"]
    assert executed_span.parent.span_id == pending_span.context.span_id
    call_id = server.requests[-1]["messages"][-1]["tool_call_id"]
    assert [span.attributes["gen_ai.tool.call.id"] for span in (pending_span, executed_span)] == [call_id] * 2


def test_call_without_a_model_has_no_tool_call_id(lab, provider):
    lab.telemetry(provider=provider)
    result = lab.call("login", {"city": "Oslo"})
    attributes = provider.get_spans()[0].attributes
    assert (attributes["reachlab.call"], "gen_ai.tool.call.id" in attributes) == (result.id, False)


def test_provider_error_marks_spans_as_failed(lab, provider):
    lab.telemetry(provider=provider)
    with FakeOpenAIServer(build_http_error(401)) as server:
        lab.run("Hello.", server.create_model())
    assert [span.attributes["error.type"] for span in provider.get_spans()] == ["provider_error"] * 2


def test_environment_variable_enables_telemetry(tmp_path, monkeypatch):
    monkeypatch.setenv("REACHLAB_TELEMETRY", "payloads")
    with rl.Lab(tmp_path / "lab") as lab:
        assert lab._gateway.span_recorder.include_payloads
    monkeypatch.setenv("REACHLAB_TELEMETRY", "payload")
    with pytest.raises(rl.InputError, match="Did you mean 'payloads'"):
        rl.Lab(tmp_path / "lab")
