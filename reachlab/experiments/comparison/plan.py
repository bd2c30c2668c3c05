"""Plan a comparison: the request that each case sends under each variant and tool order."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from reachlab.core.case import Case
from reachlab.core.comparison_options import ComparisonOptions
from reachlab.core.digest import compute_digest
from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.instructions import add_instructions
from reachlab.core.tool import Tool, list_instructions
from reachlab.core.variant import Variant
from reachlab.experiments.comparison.dispatch import SingleReplyJob, TrialJob
from reachlab.experiments.comparison.scoring import (
    Outcome,
    has_required_tools,
    list_scorer_outcomes,
)
from reachlab.experiments.comparison.variant_tools import VariantTools, conceal_case
from reachlab.experiments.statistics.sampling_units import (
    compute_fingerprint,
    compute_request_key,
    compute_sampling_units,
)
from reachlab.models.backend import Request, ToolSet

MAX_TRIALS = 2_000_000
_TOOL_SET_CACHE_SIZE = 256
_MAX_LISTED_ERRORS = 5


class TrialSpec(NamedTuple):
    """Identifies one trial. Specs that share a tool set sort next to each other.

    `catalog_index` selects the case's candidate tools: 0 for the lab's, or a list that the case defines.
    """

    variant_index: int
    order: int
    catalog_index: int
    case_index: int
    repeat: int


@dataclass(frozen=True, slots=True)
class PresentedTools:
    """The tool set sent to the model, and the registered name for each name in it."""

    tool_set: ToolSet
    registered_names: dict[str, str]
    tools: dict[str, Tool]
    """Each tool with the variant's overrides applied, by registered name."""
    instructions: list[str]
    """The instructions of all candidate tools' MCP servers, whatever the tool order or the shortlist."""


class Plan:
    """Cases, variants and tools, validated against each other before any request is sent."""

    miss_outcomes: tuple[Outcome, ...] = (
        "wrong_tool",
        "no_call",
        "needless_call",
        "invented_tool",
        "malformed",
    )
    redaction_note = ""
    """Where secrets were redacted in the inputs, if anywhere."""
    full_reply_cases: Container[int] = ()
    """The indexes of the cases that are never requested name-only."""

    def __init__(
        self,
        tools: Mapping[str, Tool],
        variants: Sequence[Variant],
        cases: Sequence[Case],
        options: ComparisonOptions,
        extra_tool_names: Collection[str] = (),
    ) -> None:
        """A variant may also override `extra_tool_names`, the tools of cases outside this plan."""
        self.tools, self.variants, self.cases, self.options = tools, variants, cases, options
        self.miss_outcomes += list_scorer_outcomes(options)
        self._variant_tools = VariantTools(tools, variants, cases)
        self._catalog_indexes = self._variant_tools.catalog_indexes
        self._validate_inputs(extra_tool_names)
        self.fingerprints = [compute_fingerprint(case) for case in cases]
        self.request_keys = [compute_request_key(case) for case in cases]
        self.units = compute_sampling_units(cases, self.request_keys)
        # Derived from content, so that adding cases changes no other case's tool order or cache keys.
        self._order_offsets = [int(case_fingerprint[:8], 16) for case_fingerprint in self.fingerprints]
        self._cached_variant_tools = lru_cache(_TOOL_SET_CACHE_SIZE)(self._variant_tools.apply_variant)
        self._cached_search = lru_cache(_TOOL_SET_CACHE_SIZE)(self._build_search)
        self._cached_presented_tools = lru_cache(_TOOL_SET_CACHE_SIZE)(self._build_presented_tools)
        self._shortlists: dict[tuple[int, int], tuple[str, ...]] = {}

    @property
    def is_single_reply(self) -> bool:
        """Whether a trial is one reply, and not a multi-step run."""
        return "wrong_tool" in self.miss_outcomes

    def group_cases_by_unit(self) -> list[list[int]]:
        """Return each sampling unit's case indexes. Units are shuffled, so any prefix is a random sample."""
        indexes_by_unit = defaultdict(list)
        for case_index, unit in enumerate(self.units):
            indexes_by_unit[unit].append(case_index)
        return [indexes_by_unit[unit] for unit in sorted(indexes_by_unit)]

    def list_specs(self, case_indexes: Iterable[int]) -> list[TrialSpec]:
        """Return the specs of these cases. Specs that share a tool set are adjacent."""
        return list(self.iter_specs(case_indexes))

    def iter_specs(self, case_indexes: Iterable[int]) -> Iterator[TrialSpec]:
        """Iterate over the specs of these cases, in the order of `list_specs`."""
        orders = self.options.orders
        sort_keys = sorted(
            (
                (self._order_offsets[case_index] + repeat) % orders,
                self._catalog_indexes[case_index],
                case_index,
                repeat,
            )
            for case_index in case_indexes
            for repeat in range(self.options.repeats)
        )
        return (
            TrialSpec(variant_index, *sort_key)
            for variant_index in range(len(self.variants))
            for sort_key in sort_keys
        )

    def get_case_tools(self, case_index: int) -> Mapping[str, Tool]:
        """Return a case's candidate tools and those that any variant adds, without variant overrides."""
        return self._variant_tools.known_tools[self._catalog_indexes[case_index]]

    def get_case(self, variant_index: int, case_index: int) -> Case:
        """Return a case with its labels and expected arguments in terms of the variant's tools."""
        return self._variant_tools.relabeled_cases.get((variant_index, case_index)) or self.cases[case_index]

    def map_arguments(self, spec: TrialSpec, source: str, target: str, arguments: Any) -> dict[str, Any]:
        """Return the arguments of the trial's call to `target` that replaces a call to `source`."""
        relabeler = self._variant_tools.get_relabeler(spec.variant_index, spec.catalog_index)
        return relabeler.map_arguments(source, target, arguments) or {}

    def hide_cases(self, placeholder: str) -> None:
        """Replace each case with one that has only its labels, and `placeholder` as its query."""
        self.cases = [conceal_case(case, placeholder) for case in self.cases]
        self._variant_tools.hide_cases(placeholder)

    def get_variant_tools(self, variant_index: int, case_index: int) -> Mapping[str, Tool]:
        """Return a case's candidate tools under the variant, by registered or added name."""
        return self._cached_variant_tools(variant_index, self._catalog_indexes[case_index])

    def get_registered_tools(self, variant_index: int) -> dict[str, Tool]:
        """Return the lab's tools with the variant's overrides applied, excluding per-case tools."""
        return self._cached_variant_tools(variant_index, 0)

    def get_presented_tools(self, spec: TrialSpec) -> PresentedTools:
        """Return the tools that are sent to the model in this trial."""
        return self._cached_presented_tools(
            spec.variant_index, spec.catalog_index, spec.order, self._get_shortlist(spec)
        )

    def build_job(self, spec: TrialSpec) -> TrialJob | None:
        """Build the trial's job, or return `None` if the `top_k` search omitted an expected tool."""
        case, shortlist = self.get_case(spec.variant_index, spec.case_index), self._get_shortlist(spec)
        if shortlist is not None and not has_required_tools(case, shortlist, self.options):
            return None
        messages = self.variants[spec.variant_index].apply_system_prompt(case.conversation)
        presented = self.get_presented_tools(spec)
        messages = add_instructions(messages, presented.instructions)
        name_only = len(case.expected) <= 1 and not any(case.arguments)
        name_only = name_only and spec.case_index not in self.full_reply_cases
        return SingleReplyJob(Request(messages, presented.tool_set, name_only=name_only))

    def get_key_salt(self, spec: TrialSpec) -> bytes:
        """Return the part of the cache key that is neither the model nor the request."""
        return b"\0%d\0" % spec.repeat

    def _validate_inputs(self, extra_tool_names: Collection[str]) -> None:
        if not self.cases:
            raise InputError("cases is empty. A comparison requires at least one case.")
        if (trial_count := len(self.cases) * len(self.variants) * self.options.repeats) > MAX_TRIALS:
            raise InputError(
                f"The comparison has {trial_count:,} trials per model, and the limit is {MAX_TRIALS:,}."
                " Reduce the cases, variants or repeats."
            )
        if 0 in self._catalog_indexes and not self.tools:
            raise InputError("No tools are registered. Add some with `lab.tool` or `load`, or `--tools`.")
        errors = (
            f"{case.place or f'case {index + 1}'}:"
            f" {format_unknown_name('tool', name, self.get_case_tools(index))}"
            for index, case in enumerate(self.cases)
            for name in case.list_expected_tools(self.get_case_tools(index))
            if name not in self.get_case_tools(index)
        )
        if listed_errors := list(islice(errors, _MAX_LISTED_ERRORS)):
            raise InputError("\n".join(listed_errors + ["Further errors are omitted."] * any(errors)))
        self._variant_tools.check_variants(extra_tool_names)

    def _build_search(self, variant_index: int, catalog_index: int) -> Callable[[str, int], tuple[str, ...]]:
        from reachlab.search.index import build_index

        tools = self._cached_variant_tools(variant_index, catalog_index)
        registered_names = {tool.name: name for name, tool in tools.items()}
        search_tools = build_index(list(tools.values()))
        return lambda query, top_k: tuple(registered_names[tool.name] for tool in search_tools(query, top_k))

    def _get_shortlist(self, spec: TrialSpec) -> tuple[str, ...] | None:
        if self.options.top_k is None:
            return None
        if (key := (spec.variant_index, spec.case_index)) not in self._shortlists:
            search_tools = self._cached_search(spec.variant_index, spec.catalog_index)
            self._shortlists[key] = search_tools(self.cases[spec.case_index].query, self.options.top_k)
        return self._shortlists[key]

    def _build_presented_tools(
        self, variant_index: int, catalog_index: int, order: int, shortlist: tuple[str, ...] | None
    ) -> PresentedTools:
        tools = self._cached_variant_tools(variant_index, catalog_index)
        names = order_tool_names(list(tools if shortlist is None else shortlist), order)
        presented = {name: tools[name] for name in names}
        return PresentedTools(
            ToolSet(presented.values()),
            {tool.name: name for name, tool in presented.items()},
            presented,
            list_instructions(tools.values()),
        )


def order_tool_names(names: list[str], order: int) -> list[str]:
    """Order 0 is unchanged, other even orders are fixed shuffles, and odd ones reverse the previous.

    >>> order_tool_names(["a", "b", "c"], 1)
    ['c', 'b', 'a']
    """
    shuffle_seed, is_reversed = divmod(order, 2)
    if shuffle_seed:
        names = sorted(names, key=lambda name: compute_digest([shuffle_seed, name]))
    return names[::-1] if is_reversed else names
