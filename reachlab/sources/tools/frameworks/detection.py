"""Recognize the objects of agent frameworks by their classes, without importing any framework."""

import inspect
from importlib import import_module
from typing import Any

from reachlab.core.errors import InputError

# Each base class, as its top-level package and its name, and the module that reads its instances.
_READERS_BY_CLASS = {
    f"{package}.{class_name}": reader
    for reader, package, class_names in [
        ("langchain", "langchain_core", "BaseTool BaseToolkit RunnableBinding"),
        ("langchain", "langchain_classic", "AgentExecutor"),
        ("langchain", "langgraph", "Pregel StateGraph ToolNode"),
        ("pydantic_ai", "pydantic_ai", "AbstractAgent AbstractToolset Tool ToolDefinition"),
        ("openai_agents", "agents", "AgentBase FunctionTool CustomTool Handoff"),
        ("mcp_servers", "fastmcp", "Provider Tool"),
        ("mcp_servers", "mcp", "MCPServer Server"),
    ]
    for class_name in class_names.split()
}
_CONTEXT_CLASSES = {
    *("agents.RunContextWrapper", "pydantic_ai.RunContext", "fastmcp.Context", "mcp.Context"),
    *("langgraph.ToolRuntime", "langchain_core.InjectedToolArg"),
}


def is_framework_object(value: Any) -> bool:
    """Return whether `value` is a tool, toolset, agent or server of a supported framework."""
    return _find_reader(value) is not None


def is_context_type(value: Any) -> bool:
    """Return whether `value` is, or is an instance of, a type that marks a parameter as injected."""
    return not _CONTEXT_CLASSES.isdisjoint(
        _list_class_names(value if inspect.isclass(value) else type(value))
    )


def read_framework_object(value: Any, location: str) -> list[Any]:
    """Return the tools of `value`: a `Tool` for each function tool, and a mapping for any other."""
    try:
        reader = import_module(f"{__package__}.{_find_reader(value)}")
        return list(reader.read_object(value))
    except Exception as error:  # Listing tools runs the framework's code and the user's.
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(
            f"{location}: the tools of this {type(value).__name__} cannot be read: {cause}"
        ) from error


def _find_reader(value: Any) -> str | None:
    class_names = _list_class_names(type(value))
    if reader := next(filter(None, map(_READERS_BY_CLASS.get, class_names)), None):
        return reader
    # FastMCP's decorator returns the function, with the options attached.
    if inspect.isroutine(value) and type(getattr(value, "__fastmcp__", None)).__name__ == "ToolMeta":
        return "mcp_servers"
    # openai-agents' hosted tools share no base class.
    if type(value).__module__ == "agents.tool" and type(value).__name__.endswith("Tool"):
        return "openai_agents"
    return None


def _list_class_names(value_type: type) -> list[str]:
    return [f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in value_type.__mro__]
