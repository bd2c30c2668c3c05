"""The candidate tools of each case of a comparison, and what each variant makes of them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from reachlab.core.argument_mapping import check_parameter_names
from reachlab.core.caller_warnings import warn_caller
from reachlab.core.case import Case
from reachlab.core.errors import InputError
from reachlab.core.listing import join_truncated
from reachlab.core.tool import Tool
from reachlab.core.variant import Variant
from reachlab.experiments.comparison.relabeling import Relabeler


class VariantTools:
    """A catalog is a set of candidate tools. Catalog 0 is the lab's; cases define the others."""

    def __init__(self, tools: Mapping[str, Tool], variants: Sequence[Variant], cases: Sequence[Case]) -> None:
        self._variants, self._cases, self._catalogs = variants, cases, [tools]
        self._relabelers: dict[tuple[int, int], Relabeler] = {}
        self.catalog_indexes = self._collect_catalogs(cases)
        """The index of each case's catalog."""
        self.known_tools = [self._include_added_tools(index) for index in range(len(self._catalogs))]
        """Each catalog, with the tools that any variant adds to it."""

    def check_variants(self, extra_tool_names: Collection[str]) -> None:
        """Raise `InputError` if a variant names an unknown tool or parameter, or shows one name twice."""
        names = {name for tools in self._catalogs for name in tools}.union(extra_tool_names)
        for variant_index, variant in enumerate(self._variants):
            variant.check_tool_names(names)
            if _can_relabel(variant):
                for catalog_index in sorted(set(self.catalog_indexes)):
                    shown_tools = self.apply_variant(variant_index, catalog_index)
                    check_parameter_names(variant, self._catalogs[catalog_index], shown_tools)
        self._check_app_only_labels()
        self._warn_unscored_arguments()

    def apply_variant(self, variant_index: int, catalog_index: int) -> dict[str, Tool]:
        """Return the tools that the variant shows for the catalog, by registered or added name."""
        variant = self._restrict_variant(self._variants[variant_index], catalog_index)
        return variant.apply_to_tools(self._catalogs[catalog_index].values())

    def get_relabeler(self, variant_index: int, catalog_index: int) -> Relabeler:
        """Return the relabeler of one variant for the cases of one catalog."""
        if (key := (variant_index, catalog_index)) not in self._relabelers:
            variant = self._restrict_variant(self._variants[variant_index], catalog_index)
            self._relabelers[key] = Relabeler(variant, self._catalogs[catalog_index])
        return self._relabelers[key]

    @cached_property
    def relabeled_cases(self) -> dict[tuple[int, int], Case]:
        """Each case that a variant changes, by variant index and case index."""
        return {
            (variant_index, case_index): relabeled_case
            for variant_index, variant in enumerate(self._variants)
            if _can_relabel(variant)
            for case_index, (case, index) in enumerate(zip(self._cases, self.catalog_indexes, strict=True))
            if (relabeled_case := self.get_relabeler(variant_index, index).relabel_case(case)) is not case
        }

    def hide_cases(self, placeholder: str) -> None:
        """Keep only the labels of `relabeled_cases`, with `placeholder` as each query."""
        self.relabeled_cases = {
            key: conceal_case(case, placeholder) for key, case in self.relabeled_cases.items()
        }
        self._cases = ()

    def _check_app_only_labels(self) -> None:
        """Raise `InputError` if a case expects a tool that no variant offers to the model."""
        added_names = {tool.name for variant in self._variants for tool in variant.add_tools}
        hidden_names = [
            {name for name, tool in tools.items() if tool.app_only} - added_names for tools in self._catalogs
        ]
        for index, (case, catalog_index) in enumerate(zip(self._cases, self.catalog_indexes, strict=True)):
            for name in hidden_names[catalog_index].intersection(case.expected):
                raise InputError(
                    f"{case.place or f'case {index + 1}'}: {name!r} is for its MCP server's app only, so no "
                    "model is offered it. Remove the case, or change its label."
                )

    def _warn_unscored_arguments(self) -> None:
        names_by_variant: defaultdict[int, set[str]] = defaultdict(set)
        for (variant_index, _), relabeler in self._relabelers.items() if self.relabeled_cases else ():
            names_by_variant[variant_index].update(relabeler.unscored_arguments)
        for variant_index, names in names_by_variant.items():
            if names:
                warn_caller(
                    f"variant {self._variants[variant_index].name!r}: the tools in label_map have no "
                    f"parameter for {join_truncated(sorted(names), 5)}, so it is not scored. If it has a new "
                    "name, add rename_parameters to its label_map entry."
                )

    def _collect_catalogs(self, cases: Sequence[Case]) -> list[int]:
        index_by_key: dict[tuple[int, ...], int] = {}
        catalog_indexes = []
        for case in cases:
            key = tuple(map(id, case.tools or ()))
            if case.tools is not None and key not in index_by_key:
                index_by_key[key] = len(self._catalogs)
                self._catalogs.append({tool.name: tool for tool in case.tools})
            catalog_indexes.append(0 if case.tools is None else index_by_key[key])
        return catalog_indexes

    def _include_added_tools(self, catalog_index: int) -> Mapping[str, Tool]:
        catalog = self._catalogs[catalog_index]
        added_tools = {
            tool.name: tool
            for variant in self._variants
            for tool in self._restrict_variant(variant, catalog_index).add_tools
            if tool.name not in catalog
        }
        return {**catalog, **added_tools} if added_tools else catalog

    def _restrict_variant(self, variant: Variant, catalog_index: int) -> Variant:
        """Return `variant` as it applies to a catalog. A case that defines its own tools keeps their order.

        Such a case gains an added tool that replaces one of its own. It gains one that replaces nothing only
        if the lab has no tools, which that tool could otherwise be meant for.
        """
        if catalog_index == 0 or not (variant.add_tools or variant.tool_order):
            return variant
        catalog = self._catalogs[catalog_index]

        def is_added(name: str) -> bool:
            if name in catalog:
                return name in variant.remove_tools
            replaced_names = variant.get_source_labels(name) + [name] * (name in variant.remove_tools)
            return any(map(catalog.__contains__, replaced_names)) if replaced_names else not self._catalogs[0]

        added_tools = tuple(tool for tool in variant.add_tools if is_added(tool.name))
        return variant.model_copy(update={"add_tools": added_tools, "tool_order": ()})


def conceal_case(case: Case, placeholder: str) -> Case:
    """Keep only the labels of `case`, and which of its calls have expected arguments, for the CI gate."""
    arguments = tuple(None if values is None else dict[str, object]() for values in case.arguments)
    return Case(query=placeholder, expected=case.expected, arguments=arguments)


def _can_relabel(variant: Variant) -> bool:
    has_new_schema = any(override.changes_schema for override in variant.tools.values())
    return has_new_schema or bool(variant.label_map or variant.add_tools)
