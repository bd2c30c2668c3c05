"""Serialize the inputs of a comparison, and rebuild its plan without a registry or a model."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from reachlab.core.case import Case
from reachlab.core.comparison_options import ComparisonOptions
from reachlab.core.tool import Tool
from reachlab.core.variant import Variant
from reachlab.experiments.comparison.columns import build_table, read_records, to_columns
from reachlab.experiments.comparison.exposure import HELD_OUT_PLACEHOLDER
from reachlab.experiments.comparison.plan import Plan


class SavedPlan(Plan):
    """The plan of a reopened comparison, for its reports. It runs no trial."""

    def _validate_inputs(self, extra_tool_names: Collection[str]) -> None:
        """Skip validation: the inputs passed it when the comparison ran."""


def serialize_plan(plan: Plan, *, is_concealed: bool) -> dict[str, Any]:
    """Return the parts of `plan` by name. The cases of a concealed plan are placeholders."""
    case_tools: list[Collection[Tool] | None] = [case.tools for case in plan.cases]
    settings: dict[str, Any] = {"options": plan.options.model_dump(), "miss_outcomes": plan.miss_outcomes}
    if is_concealed:
        # A placeholder determines neither its sampling unit nor its tools.
        unit_indexes = {unit: index for index, unit in enumerate(dict.fromkeys(plan.units))}
        settings["concealed_units"] = [unit_indexes[unit] for unit in plan.units]
        # `get_case_tools` includes the tools that variants add, which the rebuilt plan adds again.
        added_ids = {id(tool) for variant in plan.variants for tool in variant.add_tools}
        for spec in plan.iter_specs(range(len(plan.cases))):
            if spec.catalog_index:
                known_tools = plan.get_case_tools(spec.case_index).values()
                case_tools[spec.case_index] = [tool for tool in known_tools if id(tool) not in added_ids]
    return {
        "tools": list(plan.tools.values()),
        "variants": plan.variants,
        "cases": _serialize_cases(plan.cases, case_tools),
        "settings": settings,
    }


def restore_plan(parts: Mapping[str, Any]) -> Plan:
    """Rebuild the plan whose `parts` came from `serialize_plan`."""
    settings = parts["settings"]
    plan = SavedPlan(
        {tool.name: tool for tool in map(Tool.model_validate, parts["tools"])},
        [Variant.model_validate(fields) for fields in parts["variants"]],
        _restore_cases(parts["cases"]),
        ComparisonOptions.model_validate(settings["options"], extra="ignore"),
    )
    plan.miss_outcomes = tuple(settings["miss_outcomes"])
    if "concealed_units" in settings:
        plan.hide_cases(HELD_OUT_PLACEHOLDER)
        plan.units = list(map(str, settings["concealed_units"]))
        plan.request_keys = list(map(str, range(len(plan.cases))))
    return plan


def _serialize_cases(cases: Sequence[Case], case_tools: Sequence[Collection[Tool] | None]) -> dict[str, Any]:
    """Store a tool that several cases share once, and refer to it by index."""
    distinct_tools = {id(tool): tool for tools in case_tools if tools for tool in tools}
    indexes = {tool_id: index for index, tool_id in enumerate(distinct_tools)}
    return {
        "table": build_table(to_columns(cases, [name for name in Case.model_fields if name != "tools"])),
        "tools": list(distinct_tools.values()),
        "tool_indexes": [tools and [indexes[id(tool)] for tool in tools] for tools in case_tools],
    }


def _restore_cases(part: Mapping[str, Any]) -> list[Case]:
    tools = [Tool.model_validate(fields) for fields in part["tools"]]
    return [
        Case.model_construct(
            **fields, tools=None if indexes is None else tuple(map(tools.__getitem__, indexes))
        )
        for fields, indexes in zip(read_records(Case, part["table"]), part["tool_indexes"], strict=True)
    ]
