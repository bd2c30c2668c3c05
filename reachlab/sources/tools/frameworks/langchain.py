"""Read LangChain's tools and toolkits, and the tools of its agents and graphs."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import uuid4

from langchain_core.messages.tool import ToolMessage, ToolOutputMixin
from langchain_core.runnables import RunnableBinding, ensure_config
from langchain_core.tools import BaseTool, BaseToolkit, InjectedToolCallId, StructuredTool
from langchain_core.tools.base import _is_injected_arg_type, get_all_basemodel_annotations
from langchain_core.utils.function_calling import convert_to_openai_tool

from reachlab.core.errors import InputError, ToolError
from reachlab.core.tool import Tool
from reachlab.executors.python.framework_function import FrameworkFunction, FrameworkSource
from reachlab.executors.python.signature import HINT_ERRORS, get_parameters, resolve_hint
from reachlab.sources.tools.definitions import emit_source_warning
from reachlab.sources.tools.frameworks.conversion import build_framework_tool


def read_object(value: Any) -> list[Any]:
    """Return the tools of a tool, a toolkit, a `ToolNode`, an agent, a graph or a model with bound tools."""
    if not (tools := list(_iter_tools(value))) and not isinstance(value, BaseToolkit):
        raise InputError("it has no ToolNode or bound tools. Pass the list of its tools.")
    return tools


def _iter_tools(value: Any, strict: bool | None = None) -> Iterator[Any]:
    if isinstance(value, BaseTool):
        yield _convert_tool(value, strict)
    elif isinstance(value, dict):
        yield build_framework_tool(value["function"], None) if "function" in value else value
    elif isinstance(value, RunnableBinding):
        for tool in value.kwargs.get("tools") or [value.bound]:
            yield from _iter_tools(tool)
    elif isinstance(nodes := getattr(value, "nodes", None), Mapping):
        yield from _iter_graph_tools(nodes)
    else:
        tools = value.get_tools() if isinstance(value, BaseToolkit) else getattr(value, "tools", ())
        for tool in value.tools_by_name.values() if hasattr(value, "tools_by_name") else tools:
            yield from _iter_tools(tool)


def _iter_graph_tools(nodes: Mapping[str, Any]) -> Iterator[Any]:
    # A compiled graph's node has `bound`, and a `StateGraph`'s has `runnable`.
    runnables = {name: getattr(node, "bound", None) or node.runnable for name, node in nodes.items()}
    model_node = getattr(runnables.get("model"), "func", None)
    # `create_agent` keeps provider tools and the response format only in its model node's closure.
    variables = inspect.getclosurevars(model_node).nonlocals if inspect.isfunction(model_node) else {}
    if "default_tools" not in variables:
        for runnable in runnables.values():
            yield from _iter_tools(runnable)
        return
    from langchain.agents import factory
    from langchain.agents.structured_output import AutoStrategy, OutputToolBinding, ToolStrategy

    model, tools, strategy = (
        variables[name] for name in ("model", "default_tools", "initial_response_format")
    )
    if isinstance(strategy, AutoStrategy) and not factory._supports_provider_strategy(model, tools=tools):
        strategy = ToolStrategy(strategy.schema)
    has_output_tools = isinstance(strategy, ToolStrategy)
    # Chat Completions takes a response format only with strict tools.
    is_strict = (
        strategy is not None
        and not has_output_tools
        and factory._is_openai_compatible_model(model)
        and not getattr(model, "use_responses_api", False)
    )
    for tool in tools:
        yield from _iter_tools(tool, is_strict or None)
    for schema_spec in strategy.schema_specs if has_output_tools else ():
        output_tool = OutputToolBinding.from_schema_spec(schema_spec).tool
        yield build_framework_tool(convert_to_openai_tool(output_tool)["function"], None)


def _convert_tool(tool: BaseTool, strict: bool | None) -> Tool | dict[str, Any]:
    definition = convert_to_openai_tool(tool, strict=strict)
    if "function" not in definition:
        return definition
    if tool.extras and (extras := sorted(tool.extras.keys() - {"cache_control"})):
        emit_source_warning(
            f"tool {tool.name!r}: these extras are not sent to the model: {', '.join(extras)}."
        )
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    is_async = not getattr(tool, "func", None) if function else type(tool)._arun is not BaseTool._arun
    schema = tool.args_schema
    is_schema_derived = isinstance(schema, type) and schema.__module__.startswith("langchain_core.")
    source = FrameworkSource(
        function or (tool._arun if is_async else tool._run),
        partial(_build_definition, tool.description)
        if function and isinstance(tool, StructuredTool)
        else None,
        None if is_schema_derived else schema,
    )
    injected_hints = {
        name: hint for name, hint in _get_hints(tool, source).items() if _is_injected_arg_type(hint)
    }
    context_names = [
        name for name, hint in injected_hints.items() if not _is_injected_arg_type(hint, InjectedToolCallId)
    ]
    # With a call id, LangChain returns a message: its content is text, but its status shows a handled error.
    needs_call_id = bool(injected_hints or tool.handle_tool_error or tool.handle_validation_error)

    def build_options() -> dict[str, Any]:
        return {"config": ensure_config(), "tool_call_id": uuid4().hex if needs_call_id else None}

    # Not `invoke`, which takes arguments that have `"type": "tool_call"` for a whole tool call.
    def run_tool(arguments: dict[str, Any]) -> Any:
        return _convert_result(tool.run(arguments, **build_options()))

    async def arun_tool(arguments: dict[str, Any]) -> Any:
        return _convert_result(await tool.arun(arguments, **build_options()))

    required_context = f"LangChain to inject {', '.join(map(repr, context_names))}" if context_names else None
    return build_framework_tool(
        definition["function"],
        FrameworkFunction(arun_tool if is_async else run_tool, source, required_context=required_context),
    )


def _get_hints(tool: BaseTool, source: FrameworkSource) -> dict[str, Any]:
    """Return the type hints of the tool's function and schema class, including injected ones."""
    assert source.function
    hints = get_all_basemodel_annotations(tool.get_input_schema())
    with suppress(ValueError):  # Some built-in functions have no signature.
        for name, parameter in get_parameters(source.function).items():
            with suppress(*HINT_ERRORS):
                if _is_injected_arg_type(hint := resolve_hint(source.function, parameter.annotation)):
                    hints = {**hints, name: hint}
    return hints


def _convert_result(result: Any) -> Any:
    if isinstance(result, ToolMessage):
        if result.status == "error":
            raise ToolError(result.text)
        return result.content
    if isinstance(result, ToolOutputMixin):
        raise ToolError(
            f"The tool ran, and returned a {type(result).__name__} that only its graph can apply."
        )
    return result


def _build_definition(
    current_description: str, function: Callable[..., Any], options: Mapping[str, Any]
) -> tuple[str | None, dict[str, Any]]:
    # A tool does not record `parse_docstring`, and `options` lacks it if another file creates the tool.
    has_parsed_section = (
        "Args:" in (inspect.unwrap(function).__doc__ or "") and "Args:" not in current_description
    )
    is_parsed = options.get("parse_docstring", has_parsed_section and "description" not in options)
    description = None if function.__doc__ else ""  # LangChain requires one or the other.
    tool = StructuredTool.from_function(
        function, name="tool", description=description, parse_docstring=is_parsed
    )
    return tool.description, convert_to_openai_tool(tool)["function"]["parameters"]
