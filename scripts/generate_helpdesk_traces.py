"""Run tool_specs/helpdesk_agent.py on each request in data/helpdesk.csv, and save its spans.

    python -m scripts.generate_helpdesk_traces

The embedded model selects the tools and writes their arguments. The final answer only repeats the tool
results, which halves the model time. pydantic-ai's own instrumentation creates the spans.
"""

import csv
from pathlib import Path

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import InstrumentationSettings, ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.function import AgentInfo, FunctionModel

import reachlab as rl
from reachlab.models.backend import Request, ToolSet
from tool_specs.helpdesk_agent import agent

_DATA_DIRECTORY = Path(__file__).resolve().parent.parent / "data"


def build_function_model(model: rl.Model) -> FunctionModel:
    """Return a pydantic-ai model that forwards the first request of each run to `model`."""

    async def generate_response(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
        text = "\n".join(str(getattr(part, "content", "")) for part in messages[-1].parts)
        if len(messages) > 1:
            return ModelResponse([TextPart(text)])
        tool_set = ToolSet(
            rl.Tool(
                name=tool.name, description=tool.description or "", input_schema=tool.parameters_json_schema
            )
            for tool in info.function_tools
        )
        reply = await model.generate_reply(Request([{"role": "user", "content": text}], tool_set))
        calls = [ToolCallPart(call.name, call.arguments) for call in reply.calls]
        return ModelResponse(calls or [TextPart(reply.text)])

    return FunctionModel(generate_response, model_name=model.name)


def write_traces(model: rl.Model, output_path: Path) -> None:
    """Write one span per line to `output_path`, in the JSON format of the OpenTelemetry SDK."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    instrumentation = Instrumentation(InstrumentationSettings(tracer_provider=provider))
    function_model = build_function_model(model)
    with (_DATA_DIRECTORY / "helpdesk.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            result = agent.run_sync(row["query"], model=function_model, capabilities=[instrumentation])
            print(row["query"], "->", result.output, flush=True)
    lines = [f"{span.to_json(indent=None)}\n" for span in exporter.get_finished_spans()]
    output_path.write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    write_traces(rl.Model("local"), _DATA_DIRECTORY / "helpdesk_traces.jsonl")
