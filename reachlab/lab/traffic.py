"""Label the tool selections in real traffic, analyze the labels, and monitor the lab."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from reachlab.core.filter_keywords import SelectionFilters
from reachlab.lab.base import LabBase

if TYPE_CHECKING:
    import pandas as pd

    from reachlab.agent.run import Run
    from reachlab.analysis.dashboard import Dashboard
    from reachlab.analysis.report import Report
    from reachlab.analysis.traffic.cases import MarkedCases
    from reachlab.analysis.traffic.import_summary import ImportSummary
    from reachlab.analysis.traffic.review import Review
    from reachlab.analysis.traffic.tool_selections import LabelResult
    from reachlab.sources.conversations.records import LogSource
    from reachlab.store.labels import Conditions


class TrafficMethods(LabBase):
    """Methods that label and analyze tool selections, which the public API calls picks."""

    def mark(
        self, call: Any, verdict: str | bool | None = None, should_be: str | Iterable[str] | None = None
    ) -> LabelResult:
        """Label a tool selection as right or wrong, or clear its label.

        Args:
            call: An item of `run.calls`, a `Run` (for its answer), or an id from `picks`.
            verdict: `right`, `wrong` or `clear`. It is optional if `should_be` is set.
            should_be: The expected tool or tools, or `none` if no call was expected.
        """
        from reachlab.analysis.traffic.tool_selections import LabelResult

        return LabelResult(self._tool_selections.set_label(call, verdict, should_be))

    def get_labels(self, run: Run | str) -> dict[str, str]:
        """Return the label of each labelled tool selection in a run, keyed by selection id.

        Args:
            run: A `Run` or its id.
        """
        return {
            selection.id: selection.label
            for selection in self._tool_selections.store.list_run_selections(self._runner.get_run(run).id)
            if selection.label
        }

    def picks(self, last: int | None = None, **filters: Unpack[SelectionFilters]) -> pd.DataFrame:
        """Return the logged tool selections, with their labels and queries, as a data frame, oldest first.

        Args:
            last: Keep only this many of the newest rows.
        """
        from reachlab.analysis.filters import validate_last
        from reachlab.analysis.traffic.accuracy import build_selections_frame

        row_limit = None if last is None else validate_last(last)
        selections = self._tool_selections.store.find_selections(self._build_conditions(filters), row_limit)
        selections.reverse()
        return build_selections_frame(selections, self._tool_selections.list_queries(selections))

    def review(self, **filters: Unpack[SelectionFilters]) -> Review:
        """Return a queue of the tool selections that need a label. `%reach review` adds keyboard controls."""
        from reachlab.analysis.traffic.review import Review

        state_filter = self._build_conditions({"only": filters.pop("only", None)})
        return Review(self._tool_selections, self._build_conditions(filters), state_filter)

    def accuracy(
        self, by: str | Sequence[str] = ("variant", "model"), **filters: Unpack[SelectionFilters]
    ) -> Report:
        """Return the accuracy of the labelled tool selections, as a data frame with a `plot` method.

        A final answer, which follows a tool result, is counted separately.

        Args:
            by: Group by any of `variant`, `model`, `agent` and `week`.

        >>> lab.accuracy(by="week").empty
        True
        """
        from reachlab.analysis.traffic.accuracy import build_accuracy_report

        return build_accuracy_report(self._tool_selections.store, self._build_conditions(filters), by)

    def confusion(self, by: str | Sequence[str] = (), **filters: Unpack[SelectionFilters]) -> Report:
        """Count labelled tool selections by expected and selected tool, as a frame with a `plot` method.

        Args:
            by: Also group by any of `variant`, `model`, `agent` and `week`.
        """
        from reachlab.analysis.traffic.accuracy import build_confusion_report

        return build_confusion_report(self._tool_selections.store, self._build_conditions(filters), by)

    def marked_cases(self, **filters: Unpack[SelectionFilters]) -> MarkedCases:
        """Convert labelled tool selections to test cases, each with its conversation history.

        Rejected calls, and wrong selections without `should_be`, are in the result's `unfinished` attribute
        until they are labelled.
        """
        from reachlab.analysis.traffic.cases import build_marked_cases

        return build_marked_cases(self._tool_selections, self._build_conditions(filters))

    def import_log(
        self, *sources: LogSource, agent: str | None = None, variant: str | None = None
    ) -> ImportSummary:
        """Import another agent's logs or traces, to label its tool selections and measure its latency.

        Traces may come from OpenTelemetry GenAI, OpenInference, Phoenix or Langfuse. Importing a
        conversation again adds no duplicates.

        Args:
            *sources: JSON Lines, JSON, CSV or Parquet files, data frames, or lists of records.
            agent: The agent name to record for the conversations. Default: the name in each trace.
            variant: The variant name to record for the conversations.
        """
        from reachlab.analysis.traffic.log_import import import_log, pause_garbage_collection
        from reachlab.sources.conversations.reader import read_conversations

        with pause_garbage_collection():
            return import_log(
                self._db, self._gateway.secrets, read_conversations(*sources), agent=agent, variant=variant
            )

    def dashboard(self, previous: Dashboard | None = None) -> Dashboard:
        """Return a snapshot of tool health, open tickets, bans, latency and recent calls.

        Args:
            previous: An earlier snapshot, which is returned itself if nothing has changed.

        >>> lab.dashboard().headline
        '0 tools, 0 open tickets, 0 bans.'
        """
        from reachlab.analysis.dashboard import build_dashboard

        return build_dashboard(self._db, self._registry.get_health(), self._gateway.policy, previous)

    def _build_conditions(self, filters: SelectionFilters) -> Conditions:
        from reachlab.analysis.traffic.filters import build_conditions

        return build_conditions(self._tool_selections.store, filters)
