"""Locate definitions in Python source, and format the string literals that replace them."""

import ast
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import accumulate
from types import FunctionType

from reachlab.core.tool import Tool
from reachlab.executors.python.framework_function import FrameworkFunction
from reachlab.export.text_edits import TextEdit, UnpatchableError, find_line_end, get_line_prefix

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef

DEFINED_ELSEWHERE = "its description is defined outside the function's docstring and signature"


def unwrap_function(tool: Tool) -> FunctionType | None:
    """Return the function underlying `tool`, with partials, decorators and method binding removed."""
    function = (
        tool.function.source.function if isinstance(tool.function, FrameworkFunction) else tool.function
    )
    while isinstance(function, partial):
        function = function.func
    function = inspect.unwrap(getattr(function, "__func__", function)) if function else None
    return function if isinstance(function, FunctionType) else None


def parse_module(source: str) -> ast.Module:
    """Parse `source`, or raise `UnpatchableError`."""
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError) as error:
        raise UnpatchableError(f"its file does not parse: {error}") from None


class ModuleIndex:
    """A module's syntax tree, which builds the text edits that replace its nodes."""

    def __init__(self, source: str, tools: Iterable[Tool]) -> None:
        self.source = source
        self._lines = re.split(r"(?<=\n)", source)
        self._line_offsets = [0, *accumulate(map(len, self._lines))]
        self.definitions: dict[str, list[FunctionNode]] = defaultdict(list)
        self.calls: dict[str, list[ast.expr]] = defaultdict(list)
        """Maps a name to the calls that take it as first argument, such as `lab.tool(name, ...)`."""
        self.tree = parse_module(source)
        self.classes: dict[str, ast.ClassDef] = {}
        self._missing_imports: dict[str, None] = {}
        self._index_nodes(self.tree, "")
        self.tools = list(tools)
        self.tool_names_by_code: dict[object, list[str]] = defaultdict(list)
        for tool in self.tools:
            self.tool_names_by_code[getattr(unwrap_function(tool), "__code__", None)].append(tool.name)

    def find_definition(self, function: FunctionType) -> FunctionNode | None:
        """Return the `def` of `function`, or `None`, as for a lambda."""
        code = function.__code__
        nodes = self.definitions[code.co_qualname]
        return min(nodes, key=lambda node: abs(node.lineno - code.co_firstlineno), default=None)

    def replace_string(self, node: ast.expr, text: str) -> TextEdit:
        """Return the edit that replaces the string literal `node` with `text`, in the same quotes."""
        start, end = self.get_span(node)
        return TextEdit(start, end, format_string(text, self.source[end - 1]))

    def replace_docstring(
        self, node: FunctionNode, docstring: str, comment_lines: list[str]
    ) -> list[TextEdit]:
        """Return the edits that set the docstring of `node`, and add `comment_lines` below it."""
        start, end = self.get_span(node.body[0])
        indent = get_line_prefix(self.source, start)
        literal = self.format_docstring(node, docstring)
        if ast.get_docstring(node) is None:
            return [TextEdit(start, start, f"{literal}\n{indent}")]
        comments = "".join(f"\n{indent}# {line}".rstrip() for line in comment_lines)
        comment_offset = find_line_end(self.source, end)
        return [TextEdit(start, end, literal), TextEdit(comment_offset, comment_offset, comments)]

    def format_docstring(self, node: FunctionNode, docstring: str) -> str:
        """Format `docstring` as a string literal with the original's quotes and layout."""
        source, first_statement = self.source, node.body[0]
        start, end = self.get_span(first_statement)
        if (indent := get_line_prefix(source, start)).strip():
            raise UnpatchableError("the function's body does not start on a line of its own")
        old = source[start:end] if ast.get_docstring(node) is not None else '""""""'
        quotes = "'''" if old.endswith("'''") else '"""'
        text = _escape_string(docstring, quotes)
        prefix = ""
        if old[0] in "rR" and text == docstring.replace("\\", "\\\\") and not text.endswith("\\"):
            prefix, text = old[0], docstring
        # `cleandoc` ignores the first line's indentation, so it would dedent an indented remainder.
        starts_on_next_line = re.match(r"\w?['\"]{3}\s*\n", old) or inspect.cleandoc(docstring) != docstring
        text = textwrap.indent(text, indent)
        text = f"\n{text}" if starts_on_next_line else text.removeprefix(indent)
        return prefix + quotes + text + f"\n{indent}" * ("\n" in text) + quotes

    def require_imports(self, modules_by_name: dict[str, str]) -> None:
        """Have `build_import_edits` import each name that the module does not import yet."""
        imported_names = {
            alias.asname or alias.name: getattr(statement, "module", None) or ""
            for statement in self._list_imports()
            for alias in statement.names
        }
        used_names = {node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name)}
        statements = []
        for name, module in modules_by_name.items():
            if imported_names.get(name, "").startswith(module):
                continue
            if name in imported_names or name in used_names or name in self.classes or not imported_names:
                raise UnpatchableError(f"its description needs {module}.{name}, which its file cannot import")
            statements.append(f"from {module} import {name}\n")
        self._missing_imports |= dict.fromkeys(statements)

    def build_import_edits(self) -> list[TextEdit]:
        """Return the edit that adds the required imports before the module's first import."""
        if not self._missing_imports:
            return []
        offset = self._line_offsets[self._list_imports()[0].lineno - 1]
        return [TextEdit(offset, offset, "".join(self._missing_imports))]

    def get_span(self, node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int]:
        """Return the start and end offsets of `node` in the source."""
        assert node.end_lineno is not None and node.end_col_offset is not None
        return self._get_offset(node.lineno, node.col_offset), self._get_offset(
            node.end_lineno, node.end_col_offset
        )

    def _list_imports(self) -> list[ast.Import | ast.ImportFrom]:
        return [
            statement
            for statement in self.tree.body
            if isinstance(statement, ast.Import | ast.ImportFrom)
            and getattr(statement, "module", "") != "__future__"
        ]

    def _get_offset(self, line: int, column: int) -> int:
        # `ast` column offsets count UTF-8 bytes.
        return self._line_offsets[line - 1] + len(self._lines[line - 1].encode()[:column].decode())

    def _index_nodes(self, node: ast.AST, scope: str) -> None:
        if isinstance(node, FunctionNode):
            self.definitions[scope + node.name].append(node)
            scope += f"{node.name}.<locals>."
        elif isinstance(node, ast.ClassDef):
            self.classes[scope + node.name] = node
            scope += f"{node.name}."
        elif isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.Name):
            self.calls[node.args[0].id].append(node)
        for child in ast.iter_child_nodes(node):
            self._index_nodes(child, scope)


def get_parameter_nodes(function: FunctionNode, name: str) -> list[ast.expr]:
    """Return the annotation and default nodes of the parameter `name`."""
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    pairs = zip([*positional, *arguments.kwonlyargs], [*defaults, *arguments.kw_defaults], strict=True)
    return [
        node
        for argument, default in pairs
        if argument.arg == name
        for node in (argument.annotation, default)
        if node
    ]


def format_string(text: str, quote: str = '"') -> str:
    """Return `text` as a string literal on one line."""
    return quote + _escape_string(text, quote).replace("\n", "\\n") + quote


def _escape_string(text: str, quotes: str) -> str:
    """Escape `text` for a string literal delimited by `quotes`."""
    text = "".join(
        character
        if character == "\n" or (character.isprintable() and character != "\\")
        else repr(character)[1:-1]
        for character in text
    )
    quote_pattern = f"{quotes[0]}(?={quotes[1:]}|{quotes[0]}*\\Z)"
    return re.sub(quote_pattern, r"\\\g<0>", text)
