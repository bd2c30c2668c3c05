"""Query the call log."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from reachlab.core.filter_keywords import Filters, TimeSpec
from reachlab.gateway.telemetry_settings import create_span_recorder
from reachlab.lab.base import LabBase

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from reachlab.agent.run import Run
    from reachlab.analysis.report import Report
    from reachlab.store.log_query import LogQuery
    from reachlab.store.retention import PruneSummary


class LogMethods(LabBase):
    """Methods that analyze the call log. docs/logs.md lists the filters, columns and diagnosis rules."""

    def calls(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Return the logged calls as a data frame, oldest first.

        >>> lab.calls(since="2h", status=["timeout", "error"]).empty
        True
        """
        from reachlab.analysis.frames import read_calls_frame

        return read_calls_frame(self._select_rows("calls", filters, include_load_tests=True))

    def runs(self, **filters: Unpack[Filters]) -> pd.DataFrame:
        """Return the stored runs as a data frame, oldest first.

        `tool` and `version` select the runs that made a matching call.
        """
        from reachlab.analysis.frames import read_runs_frame

        return read_runs_frame(self._select_rows("runs", filters))

    def latency(self, by: str | Sequence[str] = "tool", **filters: Unpack[Filters]) -> pd.DataFrame:
        """Return the p50, p95 and p99 latency of executed calls, in total and for each phase.

        The calls in imported traces are included.

        Args:
            by: Group by any of `tool`, `version`, `agent` and `variant`. `model` reports the latency of model
                replies instead.
        """
        from reachlab.analysis.latency import build_latency_table, build_model_latency_table

        if by in ("model", ["model"], ("model",)):
            return build_model_latency_table(self._select_rows("runs", filters, include_imported=True))
        return build_latency_table(self._select_rows("calls", filters, include_imported=True), by)

    def plot(self, kind: str = "distribution", **filters: Unpack[Filters]) -> Figure:
        """Plot the latency of logged calls, and return the matplotlib figure.

        Args:
            kind: `distribution` plots each tool's latency. `timeline` plots latency and statuses over time.
        """
        from reachlab.analysis.plots import plot_calls

        return plot_calls(self._select_rows("calls", filters, include_imported=True), kind)

    def waterfall(self, run: Run | str | None = None) -> Report:
        """Report the duration of each phase of each step of a run.

        Args:
            run: A `Run` or its id. Default: the latest run.
        """
        from reachlab.analysis.views import build_waterfall_report

        return build_waterfall_report(self._db, None if run is None else getattr(run, "id", str(run)))

    def advise(self, **filters: Unpack[Filters]) -> Report:
        """Recommend a timeout and a rate limit, with evidence, for each tool that has enough logged calls."""
        from reachlab.analysis.advice import build_advice_report

        return build_advice_report(self._select_rows("calls", filters), self._registry.find_version)

    def diagnose(self, **filters: Unpack[Filters]) -> Report:
        """Report each time window with abnormal calls, and its likely cause, evidence and remedy.

        >>> lab.diagnose(since="1d")
        No anomalies found in 0 calls.
        """
        from reachlab.analysis.diagnosis.diagnose import build_diagnosis_report

        return build_diagnosis_report(self._select_rows("calls", filters), self._registry.get_active_tools())

    def load_test(
        self,
        tool: str,
        arguments: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        *,
        concurrency: int = 8,
        calls: int | None = None,
        versions: str | Iterable[str] | None = None,
        force: bool = False,
    ) -> Report:
        """Execute concurrent calls to a tool, and report latency, errors and pool use.

        Args:
            tool: The tool's name.
            arguments: The tool's arguments, or a list of argument mappings to cycle through.
            concurrency: The number of simultaneous calls.
            calls: The number of calls per version. Default: 200, or 10 times `concurrency` if that is more.
            versions: The tool versions to test. Each is compared with the first.
            force: Allow a tool that is not read-only.
        """
        from reachlab.analysis.load_test.runner import LoadTest, LoadTestPlan
        from reachlab.analysis.load_test.service import run_load_test

        plan = LoadTestPlan.from_options(concurrency, calls)
        return run_load_test(self._db, LoadTest(self._gateway, tool, arguments or {}, versions, plan, force))

    def export_frame(self, frame: pd.DataFrame, path: str | os.PathLike[str]) -> Path:
        """Write a data frame to a file, and return the file's path.

        Args:
            frame: Any data frame.
            path: A `.csv`, `.jsonl` or `.parquet` file. In CSV, text that a spreadsheet would evaluate as a
                formula is escaped.
        """
        from reachlab.analysis.frame_export import write_frame

        return write_frame(frame, path)

    def prune(self, before: TimeSpec) -> PruneSummary:
        """Delete old calls and runs, except those that other records still need.

        Args:
            before: The cutoff: a datetime, ISO 8601 text or an age such as `30d`.

        >>> lab.prune("30d").calls
        0
        """
        from reachlab.analysis.filters import parse_time
        from reachlab.store.retention import prune_log

        return prune_log(self._db, parse_time(before, "before"))

    def telemetry(self, on: bool = True, *, provider: Any = None, payloads: bool = False) -> None:
        """Enable or disable OpenTelemetry spans for calls and runs.

        Args:
            on: Whether to create spans.
            provider: The tracer provider. Default: the global provider.
            payloads: Include arguments, results, requests and error messages in the spans.
        """
        self._gateway.span_recorder = create_span_recorder(
            self._gateway.secrets, on, provider=provider, payloads=payloads
        )

    def _select_rows(self, table: str, filters: Mapping[str, Any], **options: bool) -> LogQuery:
        from reachlab.analysis.filters import build_query

        return build_query(self._db, table, filters, self._registry.get_active_tools(), **options)
