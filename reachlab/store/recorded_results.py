"""Load logged tool results, for runs that must not execute tools."""

import json
from typing import Any

from reachlab.store.database import Database

_MAX_SCANNED_CALLS = 10_000


def load_recorded_results(db: Database) -> list[dict[str, Any]]:
    """Return the latest result per (tool, arguments), in descending order of argument count."""
    rows = db.query(
        "SELECT tool, whole_arguments, whole_result FROM call_log WHERE status = 'ok' AND instead IS NULL"
        " AND whole_arguments IS NOT NULL AND whole_result IS NOT NULL ORDER BY id DESC LIMIT ?",
        (_MAX_SCANNED_CALLS,),
    )
    latest_results = {(tool, arguments): result for tool, arguments, result in reversed(rows)}
    calls = [
        {"tool": tool, "arguments": json.loads(arguments), "result": json.loads(result)}
        for (tool, arguments), result in sorted(latest_results.items())
    ]
    return sorted(calls, key=lambda call: -len(call["arguments"]))
