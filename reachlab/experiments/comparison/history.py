"""Save each finished comparison, and reopen it without running, scoring or counting anything again."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import fields
from itertools import batched
from pathlib import Path
from statistics import fmean
from typing import Any

from reachlab.core.caller_warnings import warn_caller
from reachlab.core.errors import StoreError
from reachlab.core.git import find_head_commit
from reachlab.core.tool import Tool
from reachlab.experiments.comparison.columns import (
    Table,
    build_table,
    encode_exact_json,
    encode_json,
    get_column,
    read_records,
    to_columns,
)
from reachlab.experiments.comparison.cost import compute_trial_costs
from reachlab.experiments.comparison.exposure import ExposureGuard
from reachlab.experiments.comparison.result import Comparison
from reachlab.experiments.comparison.result_data import ComparisonData, copy_without_guard
from reachlab.experiments.comparison.saved_plan import restore_plan, serialize_plan
from reachlab.experiments.comparison.trials import Trial
from reachlab.experiments.statistics.verdict import VariantScore
from reachlab.gateway.redaction.prompts import PromptRedactor
from reachlab.gateway.redaction.secrets import Secrets
from reachlab.store.comparisons import ComparisonKind, ComparisonRow, ComparisonStore
from reachlab.store.database import Database
from reachlab.store.trials import TrialReply

_BATCH_SIZE = 500
"""Trials per table. A batch fits in the CPU cache, and its model and variant are usually constant."""


class ComparisonHistory:
    """The saved comparisons of a lab."""

    def __init__(self, db: Database, secrets: Secrets) -> None:
        self._db, self._secrets, self._store = db, secrets, ComparisonStore(db)

    def save_comparison(self, comparison: Comparison, kind: ComparisonKind) -> None:
        """Save `comparison` without exposing its cases, and set its `id`. A store error is only a warning."""
        data = copy_without_guard(comparison)
        try:
            row = ComparisonRow(
                time.time(),
                kind,
                find_head_commit(self._db.path.parent, Path()),
                data.verdict,
                [_compute_totals(data, score) for score in data.scores],
                self._save_parts(data, is_concealed=kind == "confirm"),
            )
            comparison.id = self._store.save_row(row)
        except StoreError as error:
            warn_caller(f"The comparison was not saved: {error}")

    def load_comparison(self, comparison_id: int | str | None, tools: Mapping[str, Tool]) -> Comparison:
        """Reopen a comparison. An exposure is recorded against the registered `tools`, else its own."""
        row_id, row = self._store.get_row(comparison_id)
        parts = {name: self._store.read_part(key) for name, key in row.part_keys.items()}
        plan, result = restore_plan(parts), parts["result"]
        trials = _decode_trials(parts["trials"], parts["replies"])
        scores = [VariantScore(**values) for values in read_records(VariantScore, result["scores"])]
        comparison = Comparison(plan, trials, scores, result["stop_reason"])
        comparison.id, comparison.label, comparison.notes = row_id, result["label"], result["notes"]
        # An exploration has only working cases, and a confirmation was saved without its queries.
        if row.kind == "compare":
            comparison.exposure_guard = ExposureGuard(self._db, plan, {**plan.tools, **tools})
        return comparison

    def _save_parts(self, data: ComparisonData, *, is_concealed: bool) -> dict[str, str]:
        save_part = self._store.save_part
        trials_json, replies_json = _encode_trials(data.scored_trials)
        result = {
            "scores": build_table(to_columns(data.scores, [field.name for field in fields(VariantScore)])),
            "stop_reason": data.stop_reason,
            "label": data.label,
            "notes": PromptRedactor(self._secrets).redact_input(data.notes),
        }
        plan_parts = serialize_plan(data.plan, is_concealed=is_concealed)  # A plan is already redacted.
        return {
            **{name: save_part(encode_json(part)) for name, part in plan_parts.items()},
            "trials": save_part(trials_json, self._redact_tables),
            "replies": save_part(replies_json, self._redact_tables),
            "result": save_part(encode_exact_json(result)),
        }

    def _redact_tables(self, content: bytes) -> bytes:
        """Redact the text in a JSON list of tables. A count that equals a numeric secret is unchanged."""
        if not self._secrets.contains_known(content.decode()):
            return content
        redact_input = PromptRedactor(self._secrets).redact_input

        def redact_column(values: Sequence[Any]) -> list[Any]:
            return [value if isinstance(value, int) else redact_input(value) for value in values]

        return encode_json(
            [
                build_table(
                    {
                        name: redact_column(get_column(table, name))
                        for name in table["columns"] | table["constants"]
                    }
                )
                for table in json.loads(content)
            ]
        )


def _encode_trials(trials: Sequence[Trial]) -> tuple[bytes, bytes]:
    """Return a JSON list of tables for `trials`, and one for their replies, which a cached rerun shares."""
    trial_tables, reply_tables = [], []
    for batch in batched(trials, _BATCH_SIZE, strict=False):
        columns = to_columns(batch, Trial._fields)
        replies = columns.pop("reply")
        trial_tables.append(encode_json(build_table({**columns, "has_reply": list(map(bool, replies))})))
        reply_columns = to_columns(list(filter(None, replies)), TrialReply._fields)
        reply_tables.append(encode_json(build_table(reply_columns)))
    return b"[%b]" % b",".join(trial_tables), b"[%b]" % b",".join(reply_tables)


def _decode_trials(trial_tables: Sequence[Table], reply_tables: Sequence[Table]) -> list[Trial]:
    replies = (TrialReply(**values) for table in reply_tables for values in read_records(TrialReply, table))
    return [
        Trial(**values, reply=next(replies) if has_reply else None)
        for table in trial_tables
        for values, has_reply in zip(read_records(Trial, table), get_column(table, "has_reply"), strict=True)
    ]


def _compute_totals(data: ComparisonData, score: VariantScore) -> dict[str, Any]:
    trials = data.arms[score.model, score.variant]
    replies = [trial.reply for trial in trials if trial.reply]
    token_counts = [reply.input_tokens for reply in replies if reply.input_tokens is not None]
    return {
        "model": score.model,
        "variant": score.variant,
        "verdict": score.verdict,
        "non_inferior": score.is_non_inferior,
        "cases": score.case_count,
        "scorer": data.plan.options.scorer_name,
        **dict(zip(("accuracy", "low", "high"), score.accuracy, strict=True)),
        "input_tokens": fmean(token_counts) if token_counts else None,
        "cost_per_1k_requests": compute_trial_costs(trials).cost_per_1k_requests,
    }
