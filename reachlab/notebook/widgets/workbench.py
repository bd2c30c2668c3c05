"""The workbench widget: each front-end message calls the `Workbench`, whose new state is sent back."""

import json
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from reachlab.core.background_loop import submit_coroutine
from reachlab.core.errors import InputError, ReachlabError
from reachlab.core.unicode_escape import escape_invisible
from reachlab.core.variant import Variant
from reachlab.display.html import STYLE
from reachlab.display.text import format_count
from reachlab.experiments.comparison.result import Comparison
from reachlab.experiments.optimization.draft_edits import DraftText, list_edited_texts, list_original_texts
from reachlab.experiments.optimization.workbench import Workbench
from reachlab.experiments.optimization.workbench_results import build_workbench_payload
from reachlab.experiments.reports.explorer import assets
from reachlab.experiments.variant_merge import format_kept_parts, list_kept_parts
from reachlab.export.result import ExportResult
from reachlab.notebook.live_output import LiveOutput

_PROGRESS_INTERVAL_SECONDS = 0.2
_SCRIPT_PATHS = [Path(__file__).with_name(name) for name in ("workbench_editors.js", "workbench.js")]


class _WorkbenchWidget(anywidget.AnyWidget):
    _esm = "\n".join([assets.SCRIPT, *(path.read_text(encoding="utf-8") for path in _SCRIPT_PATHS)])
    _css = STYLE + assets.STYLE + Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
    # These two are JSON text, which ipywidgets sends without traversing it.
    result = traitlets.Unicode("null").tag(sync=True)
    tools = traitlets.Unicode("[]").tag(sync=True)
    draft = traitlets.Dict().tag(sync=True)
    status = traitlets.Dict().tag(sync=True)


class WorkbenchView:
    """Comparisons run on the background loop, so that they do not block the kernel."""

    def __init__(self, workbench: Workbench, export_variant: Callable[[Variant, str], ExportResult]) -> None:
        self._workbench, self._export_variant = workbench, export_variant
        workbench.study.setup = replace(workbench.study.setup, on_progress=self._report_progress)
        self._future: Future[None] | None = None
        self._last_progress_time, self._revision = 0.0, 0
        self._published_tools_key: tuple[object, int] | None = None
        self._reply: dict[str, Any] = {}
        self._tools_error = ""
        self._lock = threading.RLock()
        self._widget = _WorkbenchWidget()
        self._widget.on_msg(self._handle_message)
        self._output = LiveOutput(workbench, self._widget, mirror=False)
        self._start_comparison(workbench.explore_variant, workbench.prepare_draft())
        self._publish_draft()

    def check_tools(self, _cell_result: object = None) -> None:
        """Update the editors and warnings if the tools were loaded again. This is a `post_run_cell` hook."""
        if self._tools_error or self._workbench.has_reloaded_tools():
            self._sync_tools()
            self._publish_draft()

    def _handle_message(self, _: object, message: dict[str, Any], __: object) -> None:
        with self._lock:
            try:
                # Each message includes the editors' unsent text, so an action never precedes an edit.
                self._workbench.edit_texts(DraftText(*edit) for edit in message["edits"])
                text, is_error = self._run_action(message), False
            except ReachlabError as error:
                text, is_error = str(error), True
            self._sync_tools()
            if message["action"] == "flush":
                self._output.flush()
            self._reply = {"id": message["id"], "text": escape_invisible(text), "is_error": is_error}
            self._publish_draft()

    def _run_action(self, message: dict[str, Any]) -> str:
        """Run the action of `message`, and return a sentence that reports it, or ""."""
        workbench = self._workbench
        match message["action"]:
            case "run":
                self._start_comparison(workbench.explore_variant, workbench.prepare_draft())
            case "confirm":
                self._start_comparison(workbench.confirm_variant, workbench.prepare_draft())
            case "stop" if self._future and self._future.cancel():
                self._set_status("Stopped. The completed trials are stored.")
            case "keep":
                draft = workbench.draft
                saved_variant = workbench.save_draft(message["name"])
                if kept_parts := list_kept_parts(saved_variant, draft):
                    self._revision += 1  # The editors must show the merged texts.
                return f"Kept as the variant {saved_variant.name}.{format_kept_parts(kept_parts)}"
            case "back":
                workbench.restore_version(message["version"])
                self._revision += 1
                self._start_comparison(workbench.explore_variant, workbench.prepare_draft())
            case "export":
                if not (path := message["path"].strip()):
                    raise InputError("Enter a file name that ends in .patch, .yaml or .json.")
                export = self._export_variant(workbench.prepare_draft(), path)
                return "\n".join([export.summary, *export.format_notes()])
            case "relabel" if exploration := workbench.exploration:
                text = workbench.save_corrections(message["corrections"], message["path"])
                self._start_comparison(workbench.explore_variant, exploration.plan.variants[-1])
                return f"{text} The workbench now uses them."
        return ""

    def _start_comparison(
        self, run_comparison: Callable[[Variant], Coroutine[Any, Any, Comparison]], variant: Variant
    ) -> None:
        async def run_and_report() -> None:
            try:
                comparison = await run_comparison(variant)
                if comparison is self._workbench.exploration:
                    payload = build_workbench_payload(comparison, self._workbench.previous_exploration)
                    verdict = escape_invisible(comparison.verdict)
                    self._widget.result = json.dumps({"verdict": verdict, "payload": payload})
                error_text = next((trial.error for trial in comparison.scored_trials if trial.error), "")
            except Exception as error:  # No caller awaits this task, so only the widget can report it.
                error_text = str(error)
            self._publish_draft()
            self._set_status(error_text, is_error=True)

        if self._future:
            self._future.cancel()
        self._set_status("Running…", is_busy=True)
        self._future = submit_coroutine(run_and_report())

    def _report_progress(self, completed_count: int, total_count: int) -> None:
        is_due = time.monotonic() - self._last_progress_time > _PROGRESS_INTERVAL_SECONDS
        if is_due and self._future and not self._future.done():
            self._last_progress_time = time.monotonic()
            text = f"Running: {completed_count:,} of {format_count(total_count, 'new trial')}…"
            self._set_status(text, is_busy=True)

    def _set_status(self, text: str, *, is_error: bool = False, is_busy: bool = False) -> None:
        self._widget.status = {"text": escape_invisible(text), "is_error": is_error, "is_busy": is_busy}

    def _sync_tools(self) -> None:
        try:
            self._workbench.sync_tools()
            self._tools_error = ""
        except ReachlabError as error:
            self._tools_error = f"The tools were loaded again, and cannot be used: {error}"

    def _list_warnings(self) -> list[str]:
        is_outdated = self._workbench.is_outdated(self._workbench.exploration)
        warnings = [
            self._tools_error,
            "The tools were loaded again, or the labels changed, after this verdict. Run uses the new ones."
            * is_outdated,
        ]
        return [escape_invisible(warning) for warning in warnings if warning]

    def _publish_draft(self) -> None:
        with self._lock:
            workbench, study = self._workbench, self._workbench.study
            draft, confirmation = workbench.draft, workbench.confirmation
            if self._published_tools_key != (study, self._revision):
                self._published_tools_key = study, self._revision
                tools = draft.select_tools(study.setup.tools_by_name.values())
                self._widget.tools = json.dumps(
                    [[escape_invisible(tool.name), list(list_original_texts(tool, draft))] for tool in tools]
                )
            try:
                diffs = [
                    [escape_invisible(name), str(diff)] for name, diff in workbench.compute_diffs().items()
                ]
                warnings = self._list_warnings()
            except InputError as error:  # Such as two parameters with one name, while it is typed.
                diffs, warnings = [], [*self._list_warnings(), escape_invisible(str(error))]
            self._widget.draft = {
                "reply": self._reply,
                "revision": self._revision,
                "texts": list(map(list, list_edited_texts(draft))),
                "diffs": diffs,
                "warnings": warnings,
                "versions": list(workbench.list_versions()),
                "is_evaluated": workbench.has_evaluated_draft(workbench.exploration),
                "confirmation": escape_invisible(confirmation.verdict) if confirmation else "",
                "is_confirmed": workbench.has_evaluated_draft(confirmation)
                and not workbench.is_outdated(confirmation),
                "split": f"{format_count(len(study.working), 'case')} to work on."
                f" {study.holdout_count:,} are held out, and have been used"
                f" {format_count(study.confirmation_count, 'time')}; each use makes the threshold stricter.",
            }
            self._output.set_content(workbench)
