"""Variants: changes to what a model receives. Execution and policy are unaffected."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from reachlab.core.case import Message, split_label
from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.label_map import LabelTarget, parse_label_map
from reachlab.core.listing import join_truncated
from reachlab.core.record import REJECT_SURROGATES, Record
from reachlab.core.tool import Tool
from reachlab.core.tool_override import ToolOverride, copy_valid_schema

TOOL_SET_FIELDS = ("add_tools", "remove_tools", "label_map", "tool_order")
_DEFINITION_FIELDS = {"name", "title", "description", "output_schema", "annotations", "examples", "strict"}


class Variant(Record):
    """A named change to what a model receives: tool definitions, the tool set and the system prompt.

    >>> precise = Variant(name="precise", tools={"ping": "Check that the line is up."})
    >>> precise.apply_to_tool(Tool(name="ping")).description
    'Check that the line is up.'
    """

    model_config = REJECT_SURROGATES

    name: str = Field(min_length=1)
    tools: dict[str, ToolOverride] = Field(default_factory=dict)
    """The overrides for each tool, by its registered or added name."""
    system: str | None = None
    """The system prompt."""
    instructions: str | dict[str, str] | None = None
    """New instructions for MCP servers, by server name, or one text in place of all servers' instructions."""
    add_tools: tuple[Tool, ...] = ()
    """Tools that are not registered. Only their definitions are kept, with no executor or settings."""
    remove_tools: tuple[str, ...] = ()
    """Registered tools that the model is not shown."""
    label_map: dict[str, str | LabelTarget] = Field(default_factory=dict)
    """For each tool that cases expect, its replacement: a name, `a|b` for a split, or a `LabelTarget`."""
    tool_order: tuple[str, ...] = Field(default=(), repr=False)
    """The tools that are listed first, in order. The others follow as registered, then as added."""
    export_fields: dict[str, dict[str, Any]] = Field(default_factory=dict, repr=False)
    """Each tool's `output_schema` and `annotations` that an edited copy changed. Only exports use them."""
    ignored_fields: dict[str, tuple[str, ...]] = Field(default_factory=dict, repr=False)
    """Each tool's fields that an edited copy changed and a variant cannot, such as `executor`."""

    def check_tool_names(self, names: Collection[str]) -> None:
        """Raise `InputError` if the variant refers to a tool that it does not add and that `names` lacks."""
        added_names = [tool.name for tool in self.add_tools]
        known_names = dict.fromkeys([*names, *added_names])
        shown_names = known_names.keys() - self._get_hidden_names()
        for field, references, valid_names in (
            ("", self.tools, known_names),
            (", remove_tools", self.remove_tools, names),
            (", label_map", self.label_map, known_names),
            (", tool_order", self.tool_order, known_names),
        ):
            for name in references:
                if name not in valid_names:
                    message = format_unknown_name("tool", name, valid_names)
                    raise InputError(f"variant {self.name!r}{field}: {message}")
        for label in self.label_map:
            for target in self.get_label_targets(label):
                if target not in shown_names:
                    cause = (
                        f"it maps to {target!r}, which is in remove_tools. Map it to a tool that is shown."
                        if target in known_names
                        else format_unknown_name("tool", target, sorted(shown_names))
                    )
                    raise InputError(f"variant {self.name!r}, label_map entry {label!r}: {cause}")

    def check_server_names(self, tools: Iterable[Tool]) -> None:
        """Raise `InputError` if `instructions` names an MCP server that lists none of `tools`."""
        if isinstance(self.instructions, dict):
            names = dict.fromkeys(tool.mcp_server for tool in tools if tool.mcp_server)
            for name in self.instructions.keys() - names.keys():
                message = format_unknown_name("MCP server", name, names)
                raise InputError(f"variant {self.name!r}, instructions: {message}")

    def get_label_entry(self, label: str) -> LabelTarget:
        """Return the entry of `label_map` for the tool `label`. A tool with no entry maps to itself."""
        entry = self.label_map.get(label, label)
        return entry if isinstance(entry, LabelTarget) else LabelTarget.model_construct(tool=entry)

    def get_label_targets(self, label: str) -> tuple[str, ...]:
        """Return the registered or added names of the tools that may replace an expected call to `label`."""
        if label not in self.label_map:
            return (label,)
        # An entry may also use the name that an override shows.
        names = {override.name: name for name, override in self.tools.items() if override.name}
        targets = split_label(self.get_label_entry(label).tool)
        return tuple(target if target in self.tools else names.get(target, target) for target in targets)

    def get_source_labels(self, name: str) -> list[str]:
        """Return the other tools that `label_map` maps to the tool `name`."""
        return [label for label in self.label_map if label != name and name in self.get_label_targets(label)]

    def describe_tool_set_change(self) -> str:
        """Return text such as `adds a, b and removes c`, or "" if it shows exactly the registered tools."""
        changes = {"adds": [tool.name for tool in self.add_tools], "removes": self.remove_tools}
        return " and ".join(f"{verb} {join_truncated(names, 5)}" for verb, names in changes.items() if names)

    def apply_to_tool(self, tool: Tool) -> Tool:
        """Return `tool` with this variant's override and instructions applied."""
        tool = self.apply_instructions(tool)
        override = self.tools.get(tool.name)
        if override is None:
            return tool
        return override.apply_to_tool(tool, f"variant {self.name!r}, tool {tool.name!r}")

    def apply_instructions(self, tool: Tool) -> Tool:
        """Return `tool` with this variant's instructions for its server."""
        texts = self.instructions
        text = texts.get(tool.mcp_server or "") if isinstance(texts, dict) else texts
        return tool if text is None else tool.model_copy(update={"instructions": text})

    def select_tools(self, tools: Iterable[Tool], *, include_app_only: bool = False) -> list[Tool]:
        """Return `tools` without the removed ones and with the added ones, in order and without overrides."""
        removed_names = set(self.remove_tools)
        selected_tools = [
            tool
            for tool in tools
            if tool.name not in removed_names and (include_app_only or not tool.app_only)
        ]
        selected_tools += self.add_tools
        if self.tool_order:
            indexes = {name: index for index, name in enumerate(self.tool_order)}
            selected_tools.sort(key=lambda tool: indexes.get(tool.name, len(indexes)))
        return selected_tools

    def apply_to_tools(self, tools: Iterable[Tool], *, include_app_only: bool = False) -> dict[str, Tool]:
        """Return the tools that a model receives in place of `tools`, by registered or added name.

        Raise `InputError` if two names collide.
        """
        effective_tools: dict[str, Tool] = {}
        registered_names: dict[str, str] = {}
        for tool in self.select_tools(tools, include_app_only=include_app_only):
            if tool.name in effective_tools:
                raise InputError(
                    f"variant {self.name!r}, add_tools: {tool.name!r} is already registered. "
                    "To replace it, list it in remove_tools too."
                )
            effective_tool = effective_tools[tool.name] = self.apply_to_tool(tool)
            if (other_name := registered_names.setdefault(effective_tool.name, tool.name)) != tool.name:
                raise InputError(
                    f"variant {self.name!r}: {other_name!r} and {tool.name!r} "
                    f"would both be shown as {effective_tool.name!r}."
                )
        return effective_tools

    def apply_system_prompt(self, messages: list[Message]) -> list[Message]:
        """Return `messages` with `system`, if it is set, replacing any leading system message."""
        if self.system is None:
            return messages
        has_system_prompt = bool(messages) and messages[0]["role"] in ("system", "developer")
        return [{"role": "system", "content": self.system}, *messages[has_system_prompt:]]

    def copy_with_descriptions(self, name: str, descriptions: Mapping[str, str]) -> Self:
        """Return a copy named `name`, with `descriptions` (by tool name) overriding the current ones."""
        overrides = {
            tool: ToolOverride.parse_fields(
                dict(self.tools.get(tool, ())) | {"description": description_text}, f"tool {tool!r}"
            )
            for tool, description_text in descriptions.items()
        }
        return self.model_copy(update={"name": name, "tools": self.tools | overrides})

    def serialize_changes(self) -> str:
        """Serialize what affects a trial, for equality and hashing. Schema key order matters."""
        overrides = {name: self.tools[name].model_dump(exclude_defaults=True) for name in sorted(self.tools)}
        other_fields = {*TOOL_SET_FIELDS, "instructions"}
        other_changes = self.model_dump(mode="json", include=other_fields, exclude_defaults=True)
        return json.dumps([overrides, self.system, *filter(None, [other_changes])])

    def _get_hidden_names(self) -> set[str]:
        return set(self.remove_tools) - {tool.name for tool in self.add_tools}

    @field_validator("add_tools")
    @classmethod
    def _copy_definitions(cls, tools: tuple[Tool, ...]) -> tuple[Tool, ...]:
        for name, count in Counter(tool.name for tool in tools).items():
            if count > 1:
                raise ValueError(f"two tools are named {name!r}")
        return tuple(
            Tool(
                **tool.model_dump(include=_DEFINITION_FIELDS),
                input_schema=copy_valid_schema(tool.input_schema),
            )
            for tool in tools
        )

    @field_validator("remove_tools", "tool_order", mode="before")
    @classmethod
    def _parse_names(cls, names: Any) -> Any:
        return (names,) if isinstance(names, str) else names

    @field_validator("remove_tools", "tool_order")
    @classmethod
    def _deduplicate_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(names))

    @field_validator("label_map", mode="before")
    @classmethod
    def _parse_label_map(cls, label_map: Any) -> Any:
        return parse_label_map(label_map)

    @model_validator(mode="after")
    def _check_removed_overrides(self) -> Self:
        for name in sorted(self._get_hidden_names() & self.tools.keys()):
            raise ValueError(f"{name!r} is in remove_tools, so its override would not be shown. Keep one")
        return self


BASE = Variant.model_construct(name="base", tools={}, label_map={}, export_fields={}, ignored_fields={})
"""The baseline variant: the tools as registered."""


def replace_tool_name(text: str, name: str, new_name: str, count: int = 0) -> str:
    """Replace the first `count` whole-word occurrences of `name` in `text`, or all if `count` is 0."""
    return re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", lambda _: new_name, text, count=count)
