"""`%%reach tool`: register a tool from a cell."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from reachlab.commands.command import Command, CommandContext
from reachlab.commands.formatters import Listing
from reachlab.commands.tools import show_tool
from reachlab.core.errors import InputError

if TYPE_CHECKING:
    from reachlab.sources.tools.load_result import LoadResult


def _handle_tool(context: CommandContext, **options: Any) -> Listing | LoadResult:
    """Show one tool in full, or register one from a cell. The cell is a Python function, YAML or JSON."""
    if context.cell_body is not None:
        is_python = re.search(r"^(async )?def \w", context.cell_body, re.MULTILINE)
        return (_register_python_cell if is_python else _register_definition_cell)(
            context, context.cell_body, options
        )
    if list(options) != ["name"]:
        raise InputError("to show a tool, pass only its name. To add one, use `load` or a %%reach tool cell.")
    return show_tool(context, options["name"])


def _register_definition_cell(context: CommandContext, text: str, options: dict[str, Any]) -> LoadResult:
    from reachlab.sources.formats.documents import parse_document

    if not options:
        return context.lab.load(text=text)
    fields = parse_document(text, "the cell").value
    if not isinstance(fields, dict):
        raise InputError(
            "the cell must contain a Python function, or one tool's fields, such as `description:`."
        )
    return context.lab.load([fields | options])


def _register_python_cell(context: CommandContext, source: str, options: dict[str, Any]) -> LoadResult:
    """Execute `source`, and register its last function. Earlier functions are treated as helpers."""
    import ast
    import linecache

    from reachlab.sources.tools.load_result import LoadResult

    lab = context.lab
    filename = f"<reach-tool-{abs(hash(source)):x}>"
    try:
        tree = ast.parse(source, filename)
        code = compile(tree, filename, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise InputError(f"the cell, line {error.lineno}: {error.msg}.") from None
    function_names = [
        node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    ]
    if not function_names:
        raise InputError("the cell defines no function.")
    # Register the source, so that tracebacks and `inspect` can read it.
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    variables = context.variables if isinstance(context.variables, dict) else {}
    exec(code, variables)
    function = variables[function_names[-1]]
    # A `@lab.tool(...)` decorator may have registered it already, with settings that must be preserved.
    if not any(tool.function is function for tool in lab.tools()):
        lab.tool(function, **options)
    elif options:
        raise InputError("the function has a @lab.tool decorator. Set its name and settings there.")
    return LoadResult(tool for tool in lab.tools() if tool.function is function)


COMMANDS = [Command("tool", {"name": "[TOOL]", "function": None}, _handle_tool, accepts_cell=True)]
