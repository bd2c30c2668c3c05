"""Register the tools of a source that a command names, which may be a Python module."""

import inspect
from types import ModuleType
from typing import Any

from reachlab.core.errors import InputError
from reachlab.core.listing import join_truncated
from reachlab.core.tool import Tool
from reachlab.lab import Lab
from reachlab.sources.tools.frameworks.detection import is_framework_object
from reachlab.sources.tools.load_result import LoadResult
from reachlab.sources.tools.modules import import_source, parse_module_source
from reachlab.sources.tools.reader import read_tools


def load_tool_source(lab: Lab, source: Any, **options: Any) -> LoadResult:
    """Call `lab.load`, unless `source` names a Python module, which `lab.load` never imports."""
    if (module_source := parse_module_source(source)) is None:
        return lab.load(source, **options)
    target = import_source(module_source)
    try:
        if isinstance(target, ModuleType):
            tools = _find_module_tools(lab, target)
        else:
            values = target if isinstance(target, list | tuple) else [target]
            tools = [tool for value in values for tool in _read_object(lab, value)]
        if tools:
            return lab.load(tools)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    raise InputError(
        f"{source} defines no tools. Decorate its functions with `@lab.tool` or a framework's decorator,"
        f" or name a function or a list of functions: {module_source.location}:NAME."
    )


def _find_module_tools(lab: Lab, module: ModuleType) -> list[Tool]:
    """Return the tools of the module's lab, server, agent or toolset. Without one, return its single tools.

    A tool that is still defined but no longer attached must count as removed.
    """
    objects = {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, Lab | Tool) or is_framework_object(value)
    } or {  # In `@app.lab.tool`, the lab is an attribute of an imported module.
        f"{module_name}.{name}": value
        for module_name, imported in vars(module).items()
        if isinstance(imported, ModuleType)
        for name, value in vars(imported).items()
        if type(value) is Lab
    }
    single_tools: dict[str, Tool] = {}
    containers: dict[str, list[Tool]] = {}
    for name, value in objects.items():
        tools = _read_object(lab, value)
        if len(tools) == 1 and (inspect.isroutine(value) or getattr(value, "name", None) == tools[0].name):
            single_tools[tools[0].name] = tools[0]
        elif tools:
            containers[name] = tools
    if not containers:
        return list(single_tools.values())
    # Of equally large containers, the last is the outer one: an agent is defined after its toolset.
    largest = max(reversed(containers.values()), key=len)
    if {tool.name for tools in containers.values() for tool in tools} != {tool.name for tool in largest}:
        raise InputError(
            f"{join_truncated(list(containers))} have different tools. Append `:NAME` to select one."
        )
    return largest


def _read_object(lab: Lab, value: Any) -> list[Tool]:
    """Return the tools of `value`. If it is another lab, `lab` also redacts its declared secrets."""
    if isinstance(value, Lab):
        lab.secret(*value._gateway.secrets.list_declared())
        return value.tools()
    return read_tools([value])
