"""Edit the descriptions of an agent framework's tool in its Python source.

Each framework parses docstrings differently, so an edited docstring is checked with that framework's parser.
"""

import ast
from collections.abc import Iterator
from contextlib import suppress
from functools import wraps
from typing import Any

from reachlab.core.tool import Tool
from reachlab.executors.python.framework_function import FrameworkFunction
from reachlab.export.docstring import replace_description, replace_parameter_description
from reachlab.export.python_source import (
    DEFINED_ELSEWHERE,
    FunctionNode,
    ModuleIndex,
    format_string,
    get_parameter_nodes,
    unwrap_function,
)
from reachlab.export.text_edits import DescriptionChange, TextEdit, UnpatchableError, get_line_prefix

_DECORATOR_NAMES = ("tool", "tool_plain", "function_tool")
_NAME_KEYWORDS = ("name", "name_override", "tool_name")
_Descriptions = dict[str | None, str]
"""Each parameter's description, and the tool's under `None`."""


def find_declaring_class(tool: Tool, parameter: str) -> type | None:
    """Return the schema class, such as LangChain's `args_schema`, whose body declares `parameter`."""
    schema = tool.function.source.explicit_schema if isinstance(tool.function, FrameworkFunction) else None
    classes = schema.__mro__ if isinstance(schema, type) else ()
    return next((owner for owner in classes if parameter in getattr(owner, "__annotations__", ())), None)


class FrameworkEditor:
    """Accumulates the edits to one tool."""

    def __init__(self, module: ModuleIndex, tool: Tool) -> None:
        assert isinstance(tool.function, FrameworkFunction)
        self._module, self._tool, self._source = module, tool, tool.function.source
        self._function = unwrap_function(tool)
        self._node = module.find_definition(self._function) if self._function else None
        self._registrations = list(self._find_registrations())
        self._descriptions = _collect_descriptions(tool.description, tool.input_schema)
        self._docstring: str | None = None
        self._edits: list[TextEdit] = []
        self.removed_lines: list[str] = []

    def apply_change(self, change: DescriptionChange) -> None:
        """Record the edit for `change`, or raise `UnpatchableError`."""
        if not change.text:
            raise UnpatchableError("its framework may replace an empty description with the docstring")
        if change.parameter is None:
            self._edit_description(change.text)
        elif change.parameter in self._tool.parameters:
            self._edit_parameter(change.parameter, change.text)
        else:
            raise UnpatchableError("a nested parameter is described in its own type")

    def build_edits(self) -> list[TextEdit]:
        """Return the text edits of all applied changes."""
        if self._node is None or self._docstring is None:
            return self._edits
        return [*self._edits, *self._module.replace_docstring(self._node, self._docstring, [])]

    def _edit_description(self, text: str) -> None:
        overrides = list(self._find_description_overrides())
        if self._replace_literal(overrides, None, text):
            return
        if overrides or not self._is_derived_from_function(None):
            raise UnpatchableError(DEFINED_ELSEWHERE)
        docstring = self._get_docstring()
        # pydantic-ai wraps the text in XML if the docstring has a `Returns:` section.
        old, new = (
            value.removeprefix("<summary>").partition("</summary>")[0]
            for value in (self._descriptions[None], text)
        )
        candidates = [docstring.replace(old, new, 1), text]
        rebuilt_docstring, removed_lines = replace_description(docstring, self._tool.parameters, text)
        if not self._set_docstring([*candidates, *[rebuilt_docstring] * (not removed_lines)], None, text):
            self._add_decorator_option(f"{self._source.description_keyword}={format_string(text)}")

    def _edit_parameter(self, name: str, text: str) -> None:
        schema_class = find_declaring_class(self._tool, name)
        if schema_class:
            nodes = self._find_field_nodes(schema_class, name)
        elif self._source.explicit_schema is not None:
            nodes = list(self._registrations)
        else:
            nodes = get_parameter_nodes(self._node, name) if self._node else []
        if self._replace_literal(nodes, name, text):
            return
        if not schema_class:
            if self._source.explicit_schema is not None or not self._is_derived_from_function(name):
                raise UnpatchableError(DEFINED_ELSEWHERE)
            docstring = replace_parameter_description(
                self._get_docstring(), self._tool.parameters, name, text
            )
            if self._set_docstring([docstring], name, text):
                return
        if self._descriptions[name] or not nodes:
            raise UnpatchableError(DEFINED_ELSEWHERE)
        self._annotate_parameter(nodes[0], text)

    def _find_registrations(self) -> Iterator[ast.expr]:
        """Yield the function's decorators, and the calls that take the function or the tool's name."""
        decorators = self._node.decorator_list if self._node else []
        yield from decorators
        for call in ast.walk(self._module.tree):
            if isinstance(call, ast.Call) and call not in decorators:
                values = [*call.args, *(keyword.value for keyword in call.keywords)]
                name_values = [keyword.value for keyword in call.keywords if keyword.arg in _NAME_KEYWORDS]
                names = [value.value for value in name_values if isinstance(value, ast.Constant)]
                takes_function = self._node and self._node.name in map(_get_last_name, values)
                if self._tool.name in names or takes_function:
                    yield call

    def _find_description_overrides(self) -> Iterator[ast.expr]:
        """Yield the values of the description option, and of a tool class's `description` attribute."""
        for call in self._registrations:
            for keyword in getattr(call, "keywords", ()):
                if keyword.arg in ("description", self._source.description_keyword):
                    yield keyword.value
        class_name = self._function.__qualname__.rpartition(".")[0] if self._function else ""
        if self._source.build_definition is None and (owner := self._module.classes.get(class_name)):
            yield from (
                statement.value
                for statement in _find_assignments(owner.body, "description")
                if statement.value
            )

    def _find_field_nodes(self, schema_class: type, name: str) -> list[ast.expr]:
        """Return the annotation and default nodes of a field of `schema_class`."""
        if any(
            tool is not self._tool and find_declaring_class(tool, name) is schema_class
            for tool in self._module.tools
        ):
            raise UnpatchableError(f"several tools share the class {schema_class.__name__}")
        owner = self._module.classes.get(schema_class.__qualname__)
        fields = [
            field
            for field in _find_assignments(owner.body if owner else [], name)
            if isinstance(field, ast.AnnAssign)
        ]
        return [node for field in fields for node in (field.annotation, field.value) if node]

    def _replace_literal(self, roots: list[ast.expr], parameter: str | None, text: str) -> bool:
        """Replace the current description's literal, in `roots` or in a constant that they name."""
        if not (old := self._descriptions[parameter]):
            return False
        literals = [
            (literal, node)
            for root in roots
            for node in ([root] if parameter is None else ast.walk(root))
            for literal in self._resolve_literals(node)
            if isinstance(literal.value, str) and literal.value.strip() == old.strip()
        ]
        for literal, node in literals:
            uses = [
                other
                for other in ast.walk(self._module.tree)
                if isinstance(other, ast.Name) and other.id == getattr(node, "id", None)
            ]
            # A constant's name occurs in its assignment and in its one use.
            if len(literals) > 1 or len(uses) > 2 or self._list_sharing_tools(parameter):
                raise UnpatchableError(
                    "its string literal occurs more than once, or is shared by several tools"
                )
            self._edits.append(self._module.replace_string(literal, text))
        return bool(literals)

    def _resolve_literals(self, node: ast.AST) -> list[ast.Constant]:
        values = (
            [statement.value for statement in _find_assignments(self._module.tree.body, node.id)]
            if isinstance(node, ast.Name)
            else [node]
        )
        return [value for value in values if isinstance(value, ast.Constant)]

    def _list_sharing_tools(self, parameter: str | None) -> list[str]:
        """Return the other tools that have the same function and the same text for `parameter`."""
        names = self._module.tool_names_by_code[self._function.__code__] if self._function else []
        return [
            tool.name
            for tool in self._module.tools
            if tool is not self._tool
            and tool.name in names
            and _collect_descriptions(tool.description, tool.input_schema).get(parameter)
            == self._descriptions[parameter]
        ]

    def _is_derived_from_function(self, parameter: str | None) -> bool:
        """Return whether the function alone gives the current text. Raise if another tool shares it."""
        if names := self._list_sharing_tools(parameter):
            raise UnpatchableError(f"{names[0]!r} has the same docstring")
        return (
            bool(self._node) and self._parse_docstring(None).get(parameter) == self._descriptions[parameter]
        )

    def _get_docstring(self) -> str:
        assert self._node
        return self._docstring or ast.get_docstring(self._node) or ""

    def _set_docstring(self, candidates: list[str], parameter: str | None, text: str) -> bool:
        """Store the first of `candidates` from which the framework reads `text`, and no other difference."""
        expected = self._parse_docstring(self._docstring) | {parameter: text}
        for docstring in candidates:
            if self._parse_docstring(docstring) == expected:
                self._docstring = docstring
                return True
        return False

    def _parse_docstring(self, docstring: str | None) -> _Descriptions:
        """Return what the framework reads from the function with `docstring`, or with its own if `None`."""
        function, build_definition = self._source.function, self._source.build_definition
        if not (function and build_definition and self._node):
            return {}

        @wraps(function)
        def stub(*_: Any, **__: Any) -> None: ...

        options = {
            keyword.arg: getattr(keyword.value, "value", None)
            for call in self._registrations
            for keyword in getattr(call, "keywords", ())
        }
        with suppress(Exception):  # A framework raises its own errors for a docstring that it rejects.
            if docstring is not None:
                stub.__doc__ = _compile_docstring(self._module, self._node, docstring)
            return _collect_descriptions(*build_definition(stub, options))
        return {}

    def _add_decorator_option(self, option: str) -> None:
        assert self._node
        decorators = [
            node
            for node in self._node.decorator_list
            if _get_last_name(getattr(node, "func", node)) in _DECORATOR_NAMES
        ]
        if len(decorators) != 1:
            raise UnpatchableError("its framework would not read this text from the docstring")
        decorator = decorators[0]
        offset = self._module.get_span(decorator)[1]
        if not isinstance(decorator, ast.Call):
            insertion = f"({option})"
        elif decorator.keywords:
            offset, insertion = self._module.get_span(decorator.keywords[0])[0], f"{option}, "
        elif decorator.args:
            offset, insertion = self._module.get_span(decorator.args[-1])[1], f", {option}"
        else:
            offset, insertion = offset - 1, option
        self._edits.append(TextEdit(offset, offset, insertion))

    def _annotate_parameter(self, annotation: ast.expr, text: str) -> None:
        start, end = self._module.get_span(annotation)
        if not self._module.source[:start].rstrip().endswith(":"):
            raise UnpatchableError("it has no type hint to which a description can be added")
        self._module.require_imports({"Annotated": "typing", "Field": "pydantic"})
        hint = f"Annotated[{self._module.source[start:end]}, Field(description={format_string(text)})]"
        self._edits.append(TextEdit(start, end, hint))


def _collect_descriptions(description: str | None, schema: dict[str, Any]) -> _Descriptions:
    properties = schema.get("properties", {}).items()
    return {None: description or ""} | {
        name: field.get("description", "") for name, field in properties if isinstance(field, dict)
    }


def _compile_docstring(module: ModuleIndex, node: FunctionNode, docstring: str) -> str:
    """Return the `__doc__` that the patched function will have, whose whitespace some frameworks send."""
    indent = get_line_prefix(module.source, module.get_span(node.body[0])[0])
    code = compile(f"def stub():\n{indent}{module.format_docstring(node, docstring)}", "<patch>", "exec")
    return str(code.co_consts[0].co_consts[0])


def _find_assignments(statements: list[ast.stmt], name: str) -> Iterator[ast.Assign | ast.AnnAssign]:
    for statement in statements:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            if any(isinstance(target, ast.Name) and target.id == name for target in targets):
                yield statement


def _get_last_name(node: ast.expr) -> str | None:
    """Return `b` for the expressions `b` and `a.b`."""
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", None)
