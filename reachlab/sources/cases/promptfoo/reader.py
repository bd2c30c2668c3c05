"""Convert promptfoo's tests to case fields, with the prompt and the tools of their configuration."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from glob import glob
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from reachlab.core.errors import InputError
from reachlab.core.jsonable import dump_json
from reachlab.sources.cases.fields import find_field_columns
from reachlab.sources.cases.promptfoo.assertions import Expectation
from reachlab.sources.conversations.values import decode_json_text, format_keys, parse_object
from reachlab.sources.formats.documents import Document, parse_document
from reachlab.sources.formats.files import fetch_file
from reachlab.sources.tools.definitions import emit_source_warning

_FILE_PREFIX = "file://"
_DATA_SUFFIXES = (".json", ".yaml", ".yml")
_TEXT_SUFFIXES = (".txt", ".md", ".j2")
_PLACEHOLDER = re.compile(r"\{\{-?\s*(\w+)\s*(?:\|\s*(dump|safe|trim)\s*)?-?\}\}")
_CELL_ASSERTION = re.compile(
    r"((?:not-)?(?:trajectory:)?[a-z][a-z0-9-]*)(?:\([\d.]+\))?(?::(.*))?", re.DOTALL
)
_MAX_COMBINATIONS = 1000


def is_promptfoo_config(value: Any) -> bool:
    """Return whether `value` is a promptfoo configuration, as opposed to cases under the key `tests`."""
    return (
        isinstance(value, Mapping)
        and ("tests" in value or "scenarios" in value)
        and not value.keys().isdisjoint(("prompts", "providers", "targets", "defaultTest"))
    )


def is_promptfoo_test(row: Mapping[str, Any]) -> bool:
    """Return whether `row` is a promptfoo test, or a row of its CSV format."""
    return "vars" in row or "assert" in row or any(str(name).startswith("__expected") for name in row)


class PromptfooReader:
    """Reads the tests of one document. `config` is empty if the document is only a list of tests."""

    def __init__(self, document: Document, config: Mapping[str, Any]) -> None:
        self._document, self._config = document, config
        self.unread_types: Counter[str] = Counter()
        """The assertions that say nothing about tool calls in a form that can be read."""
        if config.get("scenarios"):
            raise InputError(
                f"{document.name}: promptfoo's 'scenarios' are not read. List them under 'tests'."
            )

    def list_test_files(self, reference: str) -> list[str]:
        """Return the paths that `reference`, an entry of the configuration's `tests`, matches."""
        if not reference.endswith((*_DATA_SUFFIXES, ".jsonl", ".csv")):
            raise InputError(
                f"tests are read from CSV, JSON, JSON Lines or YAML, not from {reference!r:.80}."
            )
        path = self._resolve_path(reference)
        directory = self._resolve_path("")
        matches = glob(reference.removeprefix(_FILE_PREFIX), root_dir=directory, recursive=True)
        return [str(directory / match) for match in sorted(matches)] or [str(path)]

    def _resolve_path(self, reference: str) -> Path:
        """Return the path that the `file://` `reference` names, relative to the configuration."""
        if self._document.path is None:
            raise InputError(f"{reference!r:.80} can be read only from a local file. Pass that file's path.")
        return self._document.path.parent / reference.removeprefix(_FILE_PREFIX)

    def list_case_fields(self, row: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Return the fields of each case in the test `row`. A list variable gives a case for each value."""
        defaults = parse_object(self._load_reference(self._config.get("defaultTest")))
        test = row if "vars" in row or "assert" in row else _convert_csv_row(row)
        variables, assertions = self._load_reference(test.get("vars") or {}), test.get("assert") or []
        if not isinstance(variables, dict) or not isinstance(assertions, list):
            raise InputError("a promptfoo test needs an object under 'vars', and a list under 'assert'.")
        variables = parse_object(defaults.get("vars")) | variables
        options = parse_object(defaults.get("options")) | parse_object(test.get("options"))
        if not options.get("disableDefaultAsserts"):
            assertions = [*(defaults.get("assert") or ()), *assertions]
        choices = [
            value if _is_expanded(name, value) and not options.get("disableVarExpansion") else [value]
            for name, value in variables.items()
        ]
        if prod(map(len, choices)) > _MAX_COMBINATIONS:
            raise InputError(f"the test's variables have over {_MAX_COMBINATIONS:,} combinations. Split it.")
        return [
            self._build_case_fields(
                dict(zip(variables, values, strict=True)), assertions, options.get("transform")
            )
            for values in product(*choices)
        ]

    def _build_case_fields(
        self, variables: dict[str, Any], assertions: list[Any], transform: Any
    ) -> dict[str, Any]:
        expectation = Expectation()
        for assertion in assertions:
            expectation.add_assertion(_render_template(assertion, variables), transform)
        fields = expectation.build_case_fields()
        if fields is None and (name := _find_tool_variable(variables)):
            fields = {"expected": variables[name]}
        if fields is None:
            raise InputError(
                "no assertion of this promptfoo test names the expected tool. Add one of the type "
                "tool-call-f1 or trajectory:tool-used, or finish-reason with the value stop for no call."
            )
        self.unread_types.update(expectation.unread_types)
        return fields | {"query": self._build_query(variables), "tools": self._tools}

    def _build_query(self, variables: dict[str, Any]) -> Any:
        if self._prompt is not None:
            if tag := re.search(
                r"\{[{%].{0,40}", _join_strings(_render_template(self._prompt, dict.fromkeys(variables, "")))
            ):
                raise InputError(f"the prompt has {tag[0]!r}, but only a defined {{{{variable}}}} is read.")
            template = self._prompt
        else:
            names = [name for name in variables if name != _find_tool_variable(variables)]
            query_names = find_field_columns(names, "query") or find_field_columns(names, "messages") or names
            if len(query_names) != 1:
                raise InputError(
                    f"the request is not identifiable among the variables {format_keys(variables)}. "
                    "Name one of them 'query', or pass a configuration that has exactly one prompt."
                )
            template, variables = "{{query}}", {"query": variables[query_names[0]]}
        for name in {match[1] for match in _PLACEHOLDER.finditer(_join_strings(template))}:
            if str(variables[name]).startswith(_FILE_PREFIX):
                raise InputError(
                    f"the variable {name!r} refers to a file, which is not read. Inline its text."
                )
        query = _render_template(template, variables)
        messages = decode_json_text(query)
        is_chat = isinstance(messages, list) and all(isinstance(m, dict) and "role" in m for m in messages)
        return messages if is_chat else query

    @cached_property
    def _prompt(self) -> Any:
        """The only prompt, as a string or a list of messages, or `None`."""
        prompts = self._config.get("prompts") or []
        prompts = list(prompts) if isinstance(prompts, list | dict) else [prompts]
        if len(prompts) == 1:
            prompt = (
                prompts[0].get("raw") or prompts[0].get("id") if isinstance(prompts[0], dict) else prompts[0]
            )
            prompt = decode_json_text(self._load_reference(prompt))
            if isinstance(prompt, list) or (
                isinstance(prompt, str)
                and not re.match(r"file://|exec:|\w+://", prompt)
                and "\n---\n" not in prompt
            ):
                return prompt
        if prompts:
            emit_source_warning(
                f"{self._document.name}: the prompts are ignored, since there is not exactly one text or "
                "chat template. Each request is the test's variable alone."
            )
        return None

    @cached_property
    def _tools(self) -> Any:
        """The tools that all providers with tools share, or `None`."""
        providers = self._config.get("providers") or []
        configs = (
            parse_object(parse_object(item).get("config"))
            for item in (providers if isinstance(providers, list) else [providers])
        )
        tool_lists = [
            self._load_reference(tools)
            for config in configs
            if (tools := config.get("tools") or config.get("functions"))
        ]
        if not tool_lists:
            return None
        tools = (
            [self._load_reference(tool) for tool in tool_lists[0]]
            if isinstance(tool_lists[0], list)
            else tool_lists[0]
        )
        if all(item == tool_lists[0] for item in tool_lists) and isinstance(tools, list):
            return [item for tool in tools for item in (tool if isinstance(tool, list) else [tool])]
        emit_source_warning(
            f"{self._document.name}: the providers' tools are ignored, since they differ or are defined in "
            "code. The cases use the lab's tools."
        )
        return None

    def _load_reference(self, value: Any) -> Any:
        """Return the content of `value` if it refers to a data or text file, and otherwise `value`."""
        if not isinstance(value, str) or not value.endswith((*_DATA_SUFFIXES, *_TEXT_SUFFIXES)):
            return value
        if not value.startswith(_FILE_PREFIX) and not re.fullmatch(r"[\w./-]+", value):
            return value
        file = fetch_file(self._resolve_path(value))
        if file.suffix in _TEXT_SUFFIXES:
            return file.decode_text()
        # A chat template may have an unquoted placeholder, which is not JSON until it is rendered.
        text = re.sub(r"(?<=:)\s*(\{\{\s*\w+)\s*\|\s*dump\s*\}\}", r' "\1}}"', file.decode_text())
        return parse_document(text, file.name, file.suffix).value


def _is_expanded(name: str, value: Any) -> bool:
    """Return whether promptfoo runs the test once for each element of `value`."""
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(item, str) for item in value)
        and not _find_tool_variable([name])
    )


def _find_tool_variable(names: Any) -> str | None:
    """Return the variable that has the expected tools. One named just `expected` is usually an answer."""
    return next(
        (name for name in find_field_columns(names, "expected") if re.search("(?i)tool|function", name)), None
    )


def _convert_csv_row(row: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a row whose `__expected` cells are `type: value`, and whose other cells are variables."""
    assertions = []
    for name, cell in row.items():
        if str(name).startswith("__expected") and (text := str(cell or "").strip()):
            match = _CELL_ASSERTION.fullmatch(re.sub("^(fn|eval):", "javascript:", text))
            value = decode_json_text((match[2] or "").strip()) if match else text
            assertions.append({"type": match[1] if match else "equals", "value": value})
    variables = {name: cell for name, cell in row.items() if not str(name).startswith("__")}
    return {"vars": variables, "assert": assertions}


def _render_template(template: Any, variables: Mapping[str, Any]) -> Any:
    """Replace each `{{variable}}` in the strings of `template`. Other template syntax is left unchanged."""
    if isinstance(template, dict):
        return {key: _render_template(item, variables) for key, item in template.items()}
    if isinstance(template, list):
        return [_render_template(item, variables) for item in template]
    if not isinstance(template, str) or "{{" not in template:
        return template
    if (match := _PLACEHOLDER.fullmatch(template)) and match[1] in variables and not match[2]:
        return variables[match[1]]

    def render_placeholder(match: re.Match[str]) -> str:
        if (value := variables.get(match[1], match[0])) is None:
            return ""
        return value if isinstance(value, str) and match[2] != "dump" else dump_json(value)

    return _PLACEHOLDER.sub(render_placeholder, template)


def _join_strings(template: Any) -> str:
    """Join the strings in `template`, one on each line."""
    if isinstance(template, dict | list):
        return "\n".join(map(_join_strings, template.values() if isinstance(template, dict) else template))
    return str(template)
