"""Run a load test with a progress bar, and report it."""

from reachlab.analysis.load_test.report import build_load_test_report
from reachlab.analysis.load_test.runner import LoadTest
from reachlab.analysis.report import Report
from reachlab.core.background_loop import run_blocking
from reachlab.display.progress import create_progress_bar
from reachlab.store.database import Database


def run_load_test(db: Database, load_test: LoadTest) -> Report:
    """Execute every round of `load_test`, and build its report from the call log in `db`."""
    call_count = load_test.plan.calls * len(load_test.versions)
    with create_progress_bar(call_count, "load test", "call") as progress_bar:
        run_blocking(load_test.run_rounds(progress_bar.update))
    return build_load_test_report(db, load_test)
