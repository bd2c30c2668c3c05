"""Read the tools, handoffs and agents of the OpenAI Agents SDK."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from typing import Any, get_args, get_origin
from uuid import uuid4

from agents import (
    Agent,
    AgentBase,
    CustomTool,
    FunctionTool,
    Handoff,
    RunContextWrapper,
    ToolOutputText,
    default_tool_error_function,
    function_tool,
    handoff,
)
from agents.tool import resolve_function_tool_failure_error_function, set_function_tool_failure_error_function
from agents.tool_context import ToolContext

from reachlab.core.background_loop import run_blocking
from reachlab.core.errors import ToolError
from reachlab.core.jsonable import dump_json
from reachlab.core.tool import Tool
from reachlab.executors.python.framework_function import FrameworkFunction, FrameworkSource
from reachlab.executors.python.signature import get_parameters, resolve_hint
from reachlab.sources.tools.definitions import emit_source_warning
from reachlab.sources.tools.frameworks.conversion import build_framework_tool
from reachlab.sources.tools.frameworks.detection import is_context_type


def read_object(value: Any) -> Iterator[Any]:
    """Yield the tools of a tool, a handoff or an agent."""
    if isinstance(value, AgentBase):
        for entry in _list_agent_entries(value):
            yield from read_object(entry)
    elif getattr(value, "is_enabled", True) is False:
        name = value.tool_name if isinstance(value, Handoff) else value.name
        emit_source_warning(f"tool {name!r} is skipped, since is_enabled=False hides it from the model.")
    elif isinstance(value, FunctionTool):
        yield _convert_tool(value)
    elif isinstance(value, Handoff):
        definition = {
            "name": value.tool_name,
            "description": value.tool_description,
            "parameters": value.input_json_schema,
            "strict": value.strict_json_schema,
        }
        yield build_framework_tool(definition, None)
    else:
        yield dict(value.tool_config) if isinstance(value, CustomTool) else {"type": value.name}


def _list_agent_entries(agent: Any) -> list[Any]:
    """Return the agent's tools and handoffs. No `is_enabled` function is called, since it needs a context."""
    for server in agent.mcp_servers:
        # Its session belongs to the event loop that connected it, which a blocking call may be holding.
        emit_source_warning(
            f"agent {agent.name!r}: the tools of the MCP server {server.name!r} are skipped. "
            "Pass its command or URL to lab.load."
        )
    bare_agent = copy(agent)
    bare_agent.tools, bare_agent.mcp_servers = [], []
    skill_tools = run_blocking(bare_agent.get_all_tools(RunContextWrapper(None)))
    handoffs = [handoff(target) if isinstance(target, Agent) else target for target in agent.handoffs]
    return [*agent.tools, *skill_tools, *handoffs]


def _convert_tool(tool: FunctionTool) -> Tool:
    unsent_options = {
        "namespace": tool.qualified_name != tool.name,
        "defer_loading": tool.defer_loading,
        "allowed_callers": tool.allowed_callers,
        "output_json_schema": tool.output_json_schema,
    }
    if names := [name for name, value in unsent_options.items() if value]:
        emit_source_warning(
            f"tool {tool.name!r}: these options are not sent to the model: {', '.join(names)}."
        )
    function = getattr(tool, "__wrapped__", None)
    source = (
        FrameworkSource(function, _build_definition, description_keyword="description_override")
        if function
        else FrameworkSource(tool.on_invoke_tool, explicit_schema=tool.params_json_schema)
    )
    format_error = resolve_function_tool_failure_error_function(tool)

    # By default the SDK returns a failure as the result, which the gateway would record as a success.
    async def raise_error(context: RunContextWrapper[Any], error: Exception) -> str:
        if format_error is None or format_error is default_tool_error_function:
            raise error
        message = format_error(context, error)
        raise ToolError(await message if inspect.isawaitable(message) else message)

    raising_tool = set_function_tool_failure_error_function(copy(tool), raise_error)

    async def invoke_tool(arguments: dict[str, Any]) -> Any:
        text = dump_json(arguments)
        context = ToolContext(None, tool_name=tool.name, tool_call_id=uuid4().hex, tool_arguments=text)
        result = await raising_tool.on_invoke_tool(context, text)
        return result.text if isinstance(result, ToolOutputText) else result

    definition = {
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.params_json_schema,
        "strict": tool.strict_json_schema,
    }
    return build_framework_tool(
        definition,
        FrameworkFunction(invoke_tool, source, required_context=_find_required_context(tool, function)),
        needs_approval=bool(tool.needs_approval),
        timeout=tool.timeout_seconds,
    )


def _find_required_context(tool: FunctionTool, function: Callable[..., Any] | None) -> str | None:
    if tool.tool_input_guardrails or tool.tool_output_guardrails:
        return "an openai-agents run for its guardrails"
    if callable(tool.is_enabled):
        return "an openai-agents run for its is_enabled function"
    if function and (parameter := next(iter(get_parameters(function).values()), None)):
        hint = resolve_hint(function, parameter.annotation)
        if any(is_context_type(get_origin(part) or part) for part in (hint, *get_args(hint)[:1])):
            return f"openai-agents to inject {parameter.name!r}"
    return None


def _build_definition(
    function: Callable[..., Any], options: Mapping[str, Any]
) -> tuple[str | None, dict[str, Any]]:
    docstring_options = {
        key: options[key] for key in options.keys() & {"docstring_style", "use_docstring_info"}
    }
    tool = function_tool(function, strict_mode=False, **docstring_options)
    return tool.description, tool.params_json_schema
