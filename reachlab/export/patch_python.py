"""Edit descriptions in Python source: in docstrings, or in the string literals that override them."""

import ast
import inspect
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from reachlab.core.errors import InputError
from reachlab.core.tool import Tool
from reachlab.executors.python.framework_function import FrameworkFunction
from reachlab.executors.python.signature import get_parameters
from reachlab.export.docstring import replace_description, replace_parameter_description
from reachlab.export.patch_framework import FrameworkEditor, find_declaring_class
from reachlab.export.python_source import (
    DEFINED_ELSEWHERE,
    ModuleIndex,
    get_parameter_nodes,
    parse_module,
    unwrap_function,
)
from reachlab.export.text_edits import (
    DescriptionChange,
    FailureReasons,
    TextEdit,
    UnpatchableError,
    apply_edits,
)
from reachlab.sources.tools.docstrings import split_docstring
from reachlab.sources.tools.functions import build_function_tool


def get_function_file(tool: Tool, parameter: str | None = None) -> Path:
    """Return the path of the file with the function of `tool`, or the class that declares `parameter`."""
    if parameter and (schema_class := find_declaring_class(tool, parameter)):
        path = Path(getattr(inspect.getmodule(schema_class), "__file__", None) or "")
    elif function := unwrap_function(tool):
        path = Path(function.__code__.co_filename)
    else:
        raise UnpatchableError("it is an object, not a function")
    if path.parent.name.startswith("ipykernel_") or not path.is_file():
        raise UnpatchableError("it is defined in a notebook cell or at a prompt")
    if {"site-packages", "dist-packages"} & set(path.parts):
        raise UnpatchableError("it is part of an installed package")
    return path


def patch_python(
    source: str, tools: dict[str, Tool], changes: list[DescriptionChange]
) -> tuple[str, FailureReasons, list[str]]:
    """Return the patched `source`, the changes that failed, and notes. The file is not executed."""
    module = ModuleIndex(source, tools.values())
    changes_by_tool = defaultdict(list)
    for change in changes:
        changes_by_tool[change.tool].append(change)
    edits: list[TextEdit] = []
    failures: FailureReasons = {}
    notes = []
    for name, tool_changes in changes_by_tool.items():
        try:
            is_framework_tool = isinstance(tools[name].function, FrameworkFunction)
            editor = (FrameworkEditor if is_framework_tool else _FunctionEditor)(module, tools[name])
        except UnpatchableError as error:
            failures |= dict.fromkeys(tool_changes, str(error))
            continue
        for change in tool_changes:
            try:
                editor.apply_change(change)
            except UnpatchableError as error:
                failures[change] = str(error)
        edits += editor.build_edits()
        if editor.removed_lines:
            notes.append(
                f"{name}: docstring sections are part of the description, and the variant omits them, "
                "so they became comments."
            )
    patched = apply_edits(source, [*edits, *module.build_import_edits()])
    parse_module(patched)
    return patched, failures, notes


class _FunctionEditor:
    """Accumulates the edits to one tool's function."""

    def __init__(self, module: ModuleIndex, tool: Tool) -> None:
        function = unwrap_function(tool)
        assert function is not None and tool.function is not None
        self._module, self._tool = module, tool
        if (node := module.find_definition(function)) is None:
            raise UnpatchableError("its file has no `def` for it")
        self._node = node
        self._other_tool_names = [
            name for name in module.tool_names_by_code[function.__code__] if name != tool.name
        ]
        self._parameters = list(get_parameters(function))
        self._parsed_docstring = split_docstring(inspect.getdoc(function) or "", self._parameters)
        self._docstring = self._original_docstring = ast.get_docstring(self._node) or ""
        self._literal_edits: list[TextEdit] = []
        self.removed_lines: list[str] = []
        try:
            self._derived_parameters = build_function_tool(tool.function).parameters
        except InputError:
            self._derived_parameters = {}

    def apply_change(self, change: DescriptionChange) -> None:
        node, name = self._node, change.parameter
        registration_nodes = [*node.decorator_list, *self._module.calls[node.name]]
        if name is None:
            keywords = [keyword for call in registration_nodes for keyword in getattr(call, "keywords", ())]
            description_nodes = [keyword.value for keyword in keywords if keyword.arg == "description"]
            if self._replace_literal(description_nodes, self._tool.description, change.text):
                return
            if self._tool.description != self._parsed_docstring[0]:
                raise UnpatchableError(DEFINED_ELSEWHERE)
            docstring, removed_lines = replace_description(self._docstring, self._parameters, change.text)
        else:
            if name not in self._tool.parameters:
                raise UnpatchableError("a nested parameter is described in its own type")
            schema = self._tool.parameters[name]
            old = schema.get("description") if isinstance(schema, dict) else None
            is_derived = schema == self._derived_parameters.get(name)
            if old and self._replace_literal(
                get_parameter_nodes(node, name) if is_derived else registration_nodes, old, change.text
            ):
                return
            if not is_derived or (
                name in self._parsed_docstring[1] and (old or "") != self._parsed_docstring[1][name]
            ):
                raise UnpatchableError(DEFINED_ELSEWHERE)
            if old and name not in self._parsed_docstring[1]:
                raise UnpatchableError(DEFINED_ELSEWHERE)
            docstring, removed_lines = (
                replace_parameter_description(self._docstring, self._parameters, name, change.text),
                [],
            )
        self._set_docstring(docstring, change)
        self.removed_lines += removed_lines

    def build_edits(self) -> list[TextEdit]:
        if self._docstring == self._original_docstring:
            return self._literal_edits
        return [
            *self._literal_edits,
            *self._module.replace_docstring(self._node, self._docstring, self.removed_lines),
        ]

    def _set_docstring(self, docstring: str, change: DescriptionChange) -> None:
        """Store `docstring` if parsing it yields `change` and no other difference."""
        if self._other_tool_names:
            raise UnpatchableError(f"{self._other_tool_names[0]!r} has the same docstring")
        description, descriptions = split_docstring(f"\n{self._docstring}", self._parameters)
        if change.parameter is None:
            description = change.text.strip()
        else:
            descriptions[change.parameter] = change.text.strip()
        if split_docstring(
            ast.literal_eval(self._module.format_docstring(self._node, docstring)), self._parameters
        ) != (
            description,
            descriptions,
        ):
            raise UnpatchableError("the patched docstring would not parse to this text")
        self._docstring = docstring

    def _replace_literal(self, roots: Iterable[ast.expr], old: str, new: str) -> bool:
        nodes = (node for root in roots for node in ast.walk(root))
        matches = [node for node in nodes if isinstance(node, ast.Constant) and node.value == old]
        if len(matches) > 1 or (matches and self._other_tool_names):
            raise UnpatchableError("its string literal occurs more than once, or is shared by several tools")
        self._literal_edits += [self._module.replace_string(node, new) for node in matches]
        return bool(matches)
