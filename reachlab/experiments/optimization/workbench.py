"""The workbench's state: a draft variant and its results. The widget renders it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter

from markupsafe import Markup

from reachlab.core.boundary import defer_interrupts_in_methods
from reachlab.core.case import Case
from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.variant import BASE, Variant
from reachlab.experiments.comparison.result import Comparison
from reachlab.experiments.comparison.variant_resolution import is_applicable
from reachlab.experiments.optimization.draft_edits import DraftText, apply_edit
from reachlab.experiments.optimization.study import Study
from reachlab.experiments.optimization.workbench_report import WorkbenchReport, compute_diffs
from reachlab.experiments.optimization.workbench_results import score_against_previous
from reachlab.experiments.reports.explorer.corrections import (
    CorrectedCasesWriter,
    Corrections,
    correct_labels,
)
from reachlab.experiments.variant_catalog import VariantCatalog

_get_definition = attrgetter("name", "description", "input_schema", "examples", "strict")


@defer_interrupts_in_methods
class Workbench:
    """Explores edits on the working cases. Only a confirmation uses the holdout cases."""

    def __init__(
        self,
        study: Study,
        initial_variant: Variant,
        variants: VariantCatalog,
        create_study: Callable[[Sequence[Case], Variant], Study],
    ) -> None:
        """`create_study` splits the cases again, with the tools that are registered at that time."""
        self.study, self.draft = study, initial_variant
        self._variants, self._create_study = variants, create_study
        self._origin = variants.store.get_variant(initial_variant.name) or BASE
        """The stored variant that the draft replaces when it is saved under that name."""
        self._origin_by_edit: dict[str, Variant] = {}
        study.setup.build_plan([initial_variant], study.working)
        self.exploration: Comparison | None = None
        """The latest exploration."""
        self.previous_exploration: Comparison | None = None
        """The exploration of the edit before the latest one, if it had the same tools and labels."""
        self.confirmation: Comparison | None = None
        self._change_note = ""
        self._edits: list[Variant] = []
        self._definitions = self._list_registered_definitions()
        self._cases_writer = CorrectedCasesWriter()

    def edit_descriptions(self, descriptions: Mapping[str, str]) -> None:
        """Change descriptions in the draft."""
        self.edit_texts(DraftText(tool, "description", "", text) for tool, text in descriptions.items())

    def edit_texts(self, edits: Iterable[DraftText]) -> None:
        """Change names, descriptions, parameters or the system prompt in the draft."""
        for edit in edits:
            edited = apply_edit(self.draft, edit, self.study.setup.tools_by_name)
            if not _has_same_changes(edited, self.draft):
                self.draft = self.study.setup.redactor.redact_input(
                    edited.model_copy(update={"name": "draft"})
                )

    def compute_diffs(self) -> dict[str, Markup]:
        """Return a word diff for each part of the draft that differs from the registered tools."""
        return compute_diffs(self.draft, self.study.setup.tools_by_name)

    def has_evaluated_draft(self, comparison: Comparison | None) -> bool:
        """Return whether `comparison` evaluated the draft's current texts."""
        return comparison is not None and _has_same_changes(comparison.plan.variants[-1], self.draft)

    def is_outdated(self, comparison: Comparison | None) -> bool:
        """Return whether the registered tools or the labels changed after `comparison` started."""
        return comparison is not None and comparison.plan.tools is not self.study.setup.tools

    def has_reloaded_tools(self) -> bool:
        """Return whether the registered tools differ from those that the workbench uses."""
        return self._list_registered_definitions() != self._definitions

    def sync_tools(self) -> None:
        """Use the tools as they are registered now. The draft keeps its edits."""
        if self.has_reloaded_tools():
            self._replace_study(self.study.setup.cases)

    def save_corrections(self, corrections: Corrections, path: str) -> str:
        """Write all the cases with the latest exploration's labels corrected, and use those from now on."""
        if self.exploration is None:
            raise InputError("Nothing has run yet, so there is no case to correct. Run the draft.")
        cases, plan = self.study.setup.cases, self.exploration.plan
        corrected = {id(plan.cases[index]): case for index, case in correct_labels(plan, corrections).items()}
        if corrected.keys() - set(map(id, cases)):
            raise InputError("These labels were already corrected. Run the draft to display them.")
        by_index = {index: corrected[id(case)] for index, case in enumerate(cases) if id(case) in corrected}
        message = self._cases_writer.write_file(cases, by_index, path)
        self._replace_study([by_index.get(index, case) for index, case in enumerate(cases)])
        return message

    def list_versions(self) -> dict[str, Variant]:
        """Return the restorable versions: `base`, every revision of a stored variant, and earlier edits."""
        versions = {BASE.name: BASE}
        for name in self._variants.store.list_current():
            for revision in self._variants.store.list_revisions(name):
                if is_applicable(revision.variant, self.study.setup.tools_by_name):
                    versions[f"{name}, revision {revision.number}"] = revision.variant
        return versions | {edit.name: edit for edit in self._edits}

    def restore_version(self, version: str) -> None:
        """Make `version` the draft. The current draft remains restorable."""
        versions = self.list_versions()
        if version not in versions:
            raise InputError(format_unknown_name("version", version, versions))
        self._checkpoint_draft()
        self.draft = versions[version]
        self._origin = (
            self._origin_by_edit.get(version) or self._variants.store.get_variant(self.draft.name) or BASE
        )

    def save_draft(self, name: str) -> Variant:
        """Store the draft as the variant `name`. An existing variant keeps the changes that the draft lacks.

        Only a draft that started from that variant can remove one of its changes.
        """
        draft = self.draft.model_copy(update={"name": name.strip()})
        ancestor = self._origin if self._origin.name == draft.name else BASE
        self.draft = self._origin = self._variants.merge_variant(draft, ancestor)
        return self.draft

    def prepare_draft(self) -> Variant:
        """Return the draft as a named, restorable version, for the tools as they are registered now."""
        self.sync_tools()
        return self._checkpoint_draft()

    async def explore_variant(self, variant: Variant) -> Comparison:
        """Compare `variant`, from `prepare_draft`, with `base` on the working cases."""
        result, previous = await self.study.explore_variants(variant), self.exploration
        if previous and _has_same_changes(previous.plan.variants[-1], result.plan.variants[-1]):
            previous = self.previous_exploration
        self._change_note = ""
        if (
            previous
            and len(previous.scores) == len(result.scores) == 2
            and previous.plan.tools is result.plan.tools
        ):
            score = score_against_previous(result, previous)
            counts = f"{len(score.fixed):,} fixed, {len(score.broken):,} broken"
            self._change_note = f"Against {previous.scores[-1].variant}: {counts}."
        self.exploration, self.previous_exploration = result, previous if self._change_note else None
        return result

    async def confirm_variant(self, variant: Variant) -> Comparison:
        """Compare `variant` with `base` on the holdout cases, which counts as one confirmation."""
        self.confirmation = await self.study.confirm_variant(variant)
        return self.confirmation

    def __repr__(self) -> str:
        return self._build_report().format_text()

    def _repr_html_(self) -> str:
        return self._build_report().render_html()

    def _build_report(self) -> WorkbenchReport:
        is_outdated = any(map(self.is_outdated, (self.exploration, self.confirmation)))
        notes = [self._change_note, "The tools or labels changed after a verdict above." * is_outdated]
        is_evaluated = any(map(self.has_evaluated_draft, (self.exploration, self.confirmation)))
        return WorkbenchReport(
            self.exploration,
            self.confirmation,
            None if is_evaluated else self.draft,
            self.study.setup.tools_by_name,
            list(filter(None, notes)),
        )

    def _list_registered_definitions(self) -> list[object]:
        return list(map(_get_definition, self._variants.registry.get_active_tools().values()))

    def _replace_study(self, cases: Sequence[Case]) -> None:
        definitions = self._list_registered_definitions()
        # Only the draft's added tools matter to the labels, and its other texts may be half typed.
        study = self._create_study(cases, self.draft.model_copy(update={"tools": {}, "label_map": {}}))
        study.setup = replace(study.setup, on_progress=self.study.setup.on_progress)
        self.study, self._definitions = study, definitions

    def _checkpoint_draft(self) -> Variant:
        """Add the draft to the restorable versions if it is new, and return it."""
        if self.draft.name == "draft":
            matching = (variant for variant in [BASE, *self._edits] if _has_same_changes(variant, self.draft))
            self.draft = next(
                matching, self.draft.model_copy(update={"name": f"edit {len(self._edits) + 1}"})
            )
            if self.draft not in [BASE, *self._edits]:
                self._edits.append(self.draft)
                self._origin_by_edit[self.draft.name] = self._origin
        return self.draft


def _has_same_changes(first: Variant, second: Variant) -> bool:
    return first.serialize_changes() == second.serialize_changes()
