"""Track which holdout cases have had their results read, and which variants predate that."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager

from reachlab.core.digest import compute_digest
from reachlab.core.tool import Tool
from reachlab.core.variant import Variant
from reachlab.experiments.comparison.plan import Plan
from reachlab.experiments.comparison.trials import Trial
from reachlab.experiments.statistics.holdout_split import MIN_UNITS_PER_SIDE, assign_sides
from reachlab.store.database import Database
from reachlab.store.holdout import HoldoutStore
from reachlab.store.variants import VariantStore

HELD_OUT_PLACEHOLDER = "(held out)"


def compute_variant_key(variant: Variant, tools: Mapping[str, Tool]) -> str:
    """Hash a variant's changes, without its name, and the registered definitions that it replaces."""
    replaced_definitions = {
        name: (tools[name].description, tools[name].input_schema) for name in variant.tools if name in tools
    }
    return compute_digest(
        json.dumps([variant.serialize_changes(), replaced_definitions], sort_keys=True, default=repr)
    )


def find_variant_index(plan: Plan, trial: Trial) -> int:
    """Return the index of the trial's variant in `plan`."""
    return next(index for index, variant in enumerate(plan.variants) if variant.name == trial.variant)


def redact_trial(trial: Trial, plan: Plan) -> Trial:
    """Return `trial` without any part of the reply that might echo the request."""
    tools = plan.get_variant_tools(find_variant_index(plan, trial), trial.case_index)
    return trial._replace(
        calls=[(name if name in tools else HELD_OUT_PLACEHOLDER, None) for name in trial.selected_tools],
        reply=trial.reply and trial.reply._replace(calls=[], text="", reasoning=""),
        error=trial.error and "The provider failed.",
    )


class ExposureGuard:
    """Records an exposure in the lab when the per-case results of one comparison are read."""

    def __init__(self, db: Database, plan: Plan, tools: Mapping[str, Tool]) -> None:
        self._path, self._plan, self._tools = db.path, plan, tools
        self.is_exposed = False
        HoldoutStore(db).record_wordings(compute_variant_key(variant, tools) for variant in plan.variants)
        # The totals of a comparison that is too small to split reveal the result of each case.
        if len(set(plan.units)) < 2 * MIN_UNITS_PER_SIDE:
            self._record_exposure(db)

    def expose_cases(self) -> None:
        """Expose all the cases, since exposing only some would bias the rest."""
        if not self.is_exposed:
            with self._reopen_database() as db:
                if db:
                    self._record_exposure(db)

    def find_hidden_cases(self) -> set[int]:
        """Return the indexes of the unexposed holdout cases. Cases with no side are assigned one."""
        if self.is_exposed:
            return set()
        with self._reopen_database() as db:
            if db is None:
                return set()
            store, keys = HoldoutStore(db), self._plan.request_keys
            is_held_out, exposed_keys = assign_sides(self._plan.cases, keys, store), store.list_exposed()
        return {index for index, key in enumerate(keys) if is_held_out[index] and key not in exposed_keys}

    def _record_exposure(self, db: Database) -> None:
        store, variant_store = HoldoutStore(db), VariantStore(db)
        with db.transaction():
            store.record_wordings(
                compute_variant_key(revision.variant, self._tools)
                for name in variant_store.list_current()
                for revision in variant_store.list_revisions(name)
            )
            store.record_exposure(self._plan.request_keys)
        self.is_exposed = True

    @contextmanager
    def _reopen_database(self) -> Iterator[Database | None]:
        """Open a new connection, since a result outlives its `Lab`. Yield `None` if the lab is deleted."""
        if not self._path.exists():
            yield None
            return
        with closing(Database(self._path.parent)) as db:
            yield db
