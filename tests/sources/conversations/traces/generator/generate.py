"""Regenerate the traces in the parent directory. README.md there has the commands.

Each trace is recorded in its own process, because instrumentation is global. No span leaves that process.
"""

import io
import json
import os
import re
import subprocess
import sys
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

import desk_agents
from loopback_model import start_server

_DIRECTORY = Path(__file__).resolve().parent
_OTEL, _OPENINFERENCE = "opentelemetry.instrumentation", "openinference.instrumentation"
# Maps a trace's name to its agent and its instrumentors.
_INSTRUMENTED_AGENTS = {
    "otel_pydantic_ai": ("pydantic_ai", []),
    "otel_openai": ("openai", [f"{_OTEL}.genai.openai:OpenAI"]),
    "otel_anthropic": ("anthropic", [f"{_OTEL}.genai.anthropic:Anthropic"]),
    "otel_gemini": ("gemini", [f"{_OTEL}.google_genai:GoogleGenAiSdk"]),
    "otel_langchain": ("langchain", [f"{_OTEL}.genai.langchain:LangChain"]),
    "otel_agents": (
        "openai_agents",
        [f"{_OTEL}.genai.openai_agents:OpenAIAgents", f"{_OTEL}.genai.openai:OpenAI"],
    ),
    "otel_nested": ("pydantic_ai", [f"{_OPENINFERENCE}.openai:OpenAI"]),
    "openinference_openai": ("openai", [f"{_OPENINFERENCE}.openai:OpenAI"]),
    "openinference_anthropic": ("anthropic", [f"{_OPENINFERENCE}.anthropic:Anthropic"]),
    "openinference_agents": ("openai_agents", [f"{_OPENINFERENCE}.openai_agents:OpenAIAgents"]),
    "openinference_langchain": (
        "langchain",
        [f"{_OPENINFERENCE}.langchain:LangChain", f"{_OPENINFERENCE}.openai:OpenAI"],
    ),
}
_VERCEL_INTEGRATIONS = {"otel_vercel": "OpenTelemetry", "otel_vercel_legacy": "LegacyOpenTelemetry"}
_LANGFUSE_AGENTS = ("openai", "langchain", "anthropic", "gemini")
_ENVIRONMENT = {
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
    "OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental",
    "LANGSMITH_TRACING": "false",
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
}


def record_spans(name, url):
    from opentelemetry import trace
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    exporter, provider = InMemorySpanExporter(), TracerProvider(resource=Resource({"service.name": "desk"}))
    trace.set_tracer_provider(provider)
    if name.startswith("langfuse_"):
        run_with_langfuse(name.removeprefix("langfuse_"), url, provider, exporter)
    else:
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        agent, instrumentors = _INSTRUMENTED_AGENTS[name]
        if agent == "openai_agents":
            import_module("agents").set_trace_processors([])  # The default one uploads to OpenAI.
        for instrumentor in instrumentors:
            module_name, _, prefix = instrumentor.partition(":")
            getattr(import_module(module_name), f"{prefix}Instrumentor")().instrument()
        getattr(desk_agents, f"run_{agent}")(url)
    return exporter.get_finished_spans()


def run_with_langfuse(agent, url, provider, exporter):
    from langfuse import Langfuse, observe

    client = Langfuse(
        public_key="pk", secret_key="sk", base_url=url, tracer_provider=provider, span_exporter=exporter
    )
    with client.start_as_current_observation(name="desk", as_type="agent", input=desk_agents.QUERY):
        if agent == "langchain":
            desk_agents.run_langchain(url, [import_module("langfuse.langchain").CallbackHandler()])
        else:
            desk_agents.TOOLS.update(
                {name: observe(tool, as_type="tool") for name, tool in desk_agents.TOOLS.items()}
            )
            if agent == "openai":
                import_module("langfuse.openai")
                desk_agents.run_openai(url)
            else:
                run = desk_agents.run_anthropic if agent == "anthropic" else desk_agents.run_gemini_manually
                run(
                    url, lambda function: observe(lambda **options: function(**options), as_type="generation")
                )
    client.flush()


def format_otlp(spans):
    from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter

    stream = io.StringIO()
    FileSpanExporter(stream=stream).export(spans)
    return stream.getvalue()


def format_langfuse_page(spans):
    """Copy the SDK's span attributes into the API's response type, as Langfuse's server would."""
    from langfuse.api import ObservationsV2Response

    observations = []
    for span in spans:
        fields = {key.removeprefix("langfuse.observation."): value for key, value in span.attributes.items()}
        observations.append(
            {
                "id": f"{span.context.span_id:016x}",
                "trace_id": f"{span.context.trace_id:032x}",
                "parent_observation_id": span.parent and f"{span.parent.span_id:016x}",
                "project_id": "desk",
                "name": span.name,
                "type": fields.get("type", "span").upper(),
                "start_time": datetime.fromtimestamp(span.start_time / 1e9, UTC),
                "end_time": datetime.fromtimestamp(span.end_time / 1e9, UTC),
                "model": fields.get("model.name"),
                "model_parameters": json.loads(fields.get("model.parameters", "null")),
                "metadata": {
                    key.removeprefix("metadata."): value
                    for key, value in fields.items()
                    if key.startswith("metadata.")
                },
                **{key: fields.get(key) for key in ("input", "output", "level", "status_message")},
            }
        )
    return ObservationsV2Response(data=observations[::-1], meta={}).json() + "\n"


def write_trace(file_name, text):
    """Write `text` without the directories in its stack traces."""
    text = re.sub(r"(?:file://)?/(?:[\w.@-]+/)+(?=[\w.-]+\.(?:py|m?js)\b|\[eval)", "", text)
    (_DIRECTORY.parent / file_name).write_text(text)


def generate_trace(name):
    url = start_server()
    if integration := _VERCEL_INTEGRATIONS.get(name):
        # Node resolves the packages of a script on standard input from the working directory.
        command = ["node", "--input-type=module", "-", url, integration]
        script = (_DIRECTORY / "vercel.mjs").read_text()
        write_trace(f"{name}.json", subprocess.check_output(command, input=script, text=True))
        return
    spans = record_spans(name, url)
    write_trace(f"{name}.json", (format_langfuse_page if "langfuse" in name else format_otlp)(spans))
    if name == "langfuse_openai":
        write_trace("langfuse_otlp.json", format_otlp(spans))
    if name == "otel_pydantic_ai":
        write_trace("otel_console.txt", "".join(f"{span.to_json()}\n" for span in spans))


if __name__ == "__main__":
    os.environ.update(_ENVIRONMENT)
    if sys.argv[1:]:
        generate_trace(sys.argv[1])
    else:
        for name in [
            *_INSTRUMENTED_AGENTS,
            *_VERCEL_INTEGRATIONS,
            *(f"langfuse_{n}" for n in _LANGFUSE_AGENTS),
        ]:
            subprocess.run([sys.executable, __file__, name], check=True)
