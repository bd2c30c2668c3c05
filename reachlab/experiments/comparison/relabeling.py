"""Restate a case's labels and expected arguments in terms of the tools that a variant shows."""

from collections.abc import Mapping, Sequence
from typing import Any

from reachlab.core.argument_mapping import ArgumentMapping, build_argument_mapping
from reachlab.core.case import NO_CALL_LABEL, Case, split_label
from reachlab.core.tool import Tool
from reachlab.core.variant import Variant

_Arguments = dict[str, Any] | None


class Relabeler:
    """Applies one variant's label map and parameter renames to the cases that share the catalog `tools`."""

    def __init__(self, variant: Variant, tools: Mapping[str, Tool]) -> None:
        self._variant = variant
        self._targets = {tool.name: tool for tool in variant.select_tools(tools.values())}
        self._sources = {**self._targets, **tools}
        self._mappings: dict[tuple[str, str], ArgumentMapping | None] = {}
        self.unscored_arguments: dict[str, None] = {}
        """Each expected argument, as `tool.parameter`, that a mapped tool has no parameter for."""

    def relabel_case(self, case: Case) -> Case:
        """Return `case` for this variant, or `case` itself if the variant does not affect it."""
        old_arguments = case.arguments or (None,) * len(case.expected)
        calls = [self._relabel_call(*call) for call in zip(case.expected, old_arguments, strict=True)]
        expected, arguments = tuple(label for label, _ in calls), tuple(values for _, values in calls)
        # A merged tool that replaces both an expected and a forbidden tool must be callable.
        allowed_names = {name for label in expected for name in split_label(label, self._sources)}
        forbidden = tuple(
            target
            for name in case.forbidden
            for target in self._variant.get_label_targets(name)
            if target not in allowed_names
        )
        if (expected, arguments, forbidden) == (case.expected, old_arguments, case.forbidden):
            return case
        return case.model_copy(update={"expected": expected, "arguments": arguments, "forbidden": forbidden})

    def map_arguments(self, source: str, target: str, arguments: _Arguments) -> _Arguments:
        """Return the arguments of the call to `target` that replaces a call to `source`."""
        if (source, target) not in self._mappings:
            self._mappings[source, target] = self._build_mapping(source, target)
        if (mapping := self._mappings[source, target]) is None:
            return arguments
        return mapping.map_arguments(arguments)

    def _build_mapping(self, source: str, target: str) -> ArgumentMapping | None:
        if source not in self._sources or target not in self._targets:
            return None
        return build_argument_mapping(self._variant, self._sources[source], self._targets[target])

    def _relabel_call(self, label: str, arguments: _Arguments) -> tuple[str, _Arguments]:
        sources = split_label(label, self._sources)
        pairs = [(name, target) for name in sources for target in self._variant.get_label_targets(name)]
        choices = [self.map_arguments(source, target, arguments) for source, target in pairs]
        for name in arguments or ():
            if all((mapping := self._mappings[pair]) and name in mapping.dropped_names for pair in pairs):
                self.unscored_arguments[f"{label}.{name}"] = None
        if not self._variant.label_map.keys().isdisjoint(sources):
            original_labels = [label, *(self._variant.get_label_entry(name).tool for name in sources)]
            allows_no_call = any("|" in text and NO_CALL_LABEL in text.split("|") for text in original_labels)
            targets = [target for _, target in pairs] + [NO_CALL_LABEL] * allows_no_call
            label = "|".join(dict.fromkeys(targets))
        return label, _combine_arguments(choices)


def _combine_arguments(choices: Sequence[_Arguments]) -> _Arguments:
    """Return arguments that accept each of `choices`. One that only some of them have is optional."""
    if all(choice == choices[0] for choice in choices):
        return choices[0] if choices else None
    if any("$any" in (choice or ()) for choice in choices):
        return {"$any": [choice or {} for choice in choices]}
    combined = {}
    for name in dict.fromkeys(name for choice in choices for name in choice or ()):
        values = [choice[name] for choice in choices if choice and name in choice]
        is_optional = len(values) < len(choices) or any(
            isinstance(value, dict) and value.get("$optional") for value in values
        )
        is_shared = len(values) == len(choices) and all(value == values[0] for value in values)
        combined[name] = values[0] if is_shared else {"$any": values, "$optional": is_optional}
    return combined
