"""A snapshot of a lab's state. Only the newest calls are read, regardless of the log's size."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

from reachlab.analysis.durations import format_duration
from reachlab.analysis.latency import build_latency_table
from reachlab.core.unicode_escape import escape_invisible
from reachlab.display import html
from reachlab.display.text import format_count, format_table, truncate_text
from reachlab.gateway.call import OWNER
from reachlab.gateway.policy import updates
from reachlab.gateway.policy.model import Policy
from reachlab.gateway.registered_tool import ToolHealth
from reachlab.store.calls import CallStore
from reachlab.store.database import Database
from reachlab.store.log_query import LogQuery
from reachlab.store.tickets import TicketStore
from reachlab.views.tickets import TicketView

LATENCY_WINDOW_CALLS = 1000
"""The number of most recent calls over which latency is computed."""
_RECENT_CALL_COUNT, _MAX_ROWS = 10, 30
_UNHEALTHY_STATES = ("degraded", "down", "failed", "unavailable")
_SEVERITIES = dict.fromkeys(
    [*_UNHEALTHY_STATES, "open", "error", "timeout", "invalid", "denied", "rejected"], "bad"
)
_SEVERITIES |= dict.fromkeys(["degraded", "half-open", "pending", "limited"], "warn") | {
    "healthy": "good",
    "ok": "good",
}
_METRIC_COLUMNS = ["calls", "timeouts", "errors", "refused", "p50_ms", "p95_ms", "p99_ms"]
Row = dict[str, Any]


@dataclass(frozen=True)
class Section:
    """The formatted `rows` of one table. `key` names its `Dashboard` attribute, which has `total_count`."""

    key: str
    title: str
    rows: list[Row]
    total_count: int

    @property
    def truncation_note(self) -> str:
        """A sentence with the row counts, or an empty string if no row is omitted."""
        is_truncated = len(self.rows) < self.total_count
        return f"Showing {len(self.rows):,} of {self.total_count:,} rows." if is_truncated else ""


@dataclass(frozen=True, repr=False)
class Dashboard:
    """Tool health and latency, open tickets, bans and the most recent calls."""

    tools: list[Row]
    tickets: list[Row]
    bans: list[Row]
    calls: list[Row]
    agents: list[str]
    at: float
    change_token: object = field(compare=False)
    """Compares equal between snapshots if the lab's state has not changed."""

    @property
    def headline(self) -> str:
        """A one-sentence summary."""
        unhealthy_count = len({row["tool"] for row in self.tools if row["state"] in _UNHEALTHY_STATES})
        tools_text = format_count(len({row["tool"] for row in self.tools}), "tool")
        if unhealthy_count:
            tools_text += f" ({unhealthy_count:,} unhealthy)"
        return (
            f"{tools_text}, {format_count(len(self.tickets), 'open ticket')}, "
            f"{format_count(len(self.bans), 'ban')}."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return all rows as JSON values. Timestamps are Unix seconds, and `took` is in milliseconds."""
        return {name: getattr(self, name) for name in ("at", "tools", "tickets", "bans", "calls", "agents")}

    def format_sections(self, expanded_keys: Collection[str] = ()) -> list[Section]:
        """Return the non-empty tables. Each has at most `_MAX_ROWS` rows, unless it is in `expanded_keys`."""
        tables: list[tuple[str, str, Callable[[Row], Row]]] = [
            ("tickets", "Open tickets", _format_ticket_row),
            ("bans", "Bans", _format_ban_row),
            ("calls", "Recent calls", _format_call_row),
            ("tools", f"Tools, with latency over the last {LATENCY_WINDOW_CALLS:,} calls", _format_tool_row),
        ]
        sections = []
        for key, title, format_row in tables:
            if rows := getattr(self, key):
                visible_rows = rows if key in expanded_keys else rows[:_MAX_ROWS]
                cells = [_format_cells(format_row(row)) for row in visible_rows]
                sections.append(Section(key, title, cells, len(rows)))
        return sections

    def render_headline(self) -> str:
        """Return the headline and the snapshot's time as HTML."""
        return self._render_template([], has_headline=True)

    def render_tables(self, sections: list[Section]) -> str:
        """Return `sections`, from `format_sections`, as HTML."""
        return self._render_template(sections, has_headline=False)

    def _render_template(self, sections: list[Section], *, has_headline: bool) -> str:
        return html.render_html(
            "analysis/dashboard.html",
            dashboard=self,
            sections=sections,
            has_headline=has_headline,
            timestamp=_format_timestamp(self.at),
            severities=_SEVERITIES,
        )

    def __repr__(self) -> str:
        tables = (
            f"{section.title}\n{format_table(pd.DataFrame(section.rows))}"
            + f"\n{section.truncation_note} Use --json or to_dict() for all." * bool(section.truncation_note)
            for section in self.format_sections()
        )
        return "\n\n".join([f"{self.headline} As of {_format_timestamp(self.at)}.", *tables])

    def _repr_html_(self) -> str:
        return self._render_template(self.format_sections(), has_headline=True)


def build_dashboard(
    db: Database, health: list[ToolHealth], policy: Policy, previous: Dashboard | None
) -> Dashboard:
    """Return a new snapshot, or `previous` itself if the state has not changed."""
    now, store = time.time(), TicketStore(db)
    bans = [row for row in updates.list_clauses(policy) if row["kind"] == "ban"]
    open_ticket_ids = [
        ticket_id
        for ticket_id, state, _, expires_at in store.list_live_summaries()
        if state == "open" and expires_at > now
    ]
    change_token = (db.get_write_counters(), health, bans, open_ticket_ids)
    if previous is not None and previous.change_token == change_token:
        return previous
    call_store = CallStore(db)
    window_start_id = call_store.get_id_range()[1] - LATENCY_WINDOW_CALLS + 1
    latency = build_latency_table(LogQuery(db, "calls", min_id=window_start_id), ["tool", "version"])
    latency = latency.astype(object).where(latency.notna(), None)
    metrics = {
        (row["tool"], row["version"]): {name: row[name] for name in _METRIC_COLUMNS}
        for row in latency.to_dict("records")
    }
    tools = [asdict(record) | metrics.pop((record.tool, record.version), {}) for record in health]
    # Another process serves the remaining tools, and their breaker and pool state is in its memory.
    tools += [
        {"tool": tool, "version": version, "state": "not loaded here", **row}
        for (tool, version), row in metrics.items()
        if version
    ]
    tools.sort(key=lambda row: (row["state"] not in _UNHEALTHY_STATES, -row.get("calls", 0), row["tool"]))
    tickets = [
        {
            "ticket": ticket.id,
            "agent": ticket.agent,
            "tool": ticket.tool,
            "arguments": TicketView.from_ticket(ticket).formatted_arguments[:500],
            "expires": ticket.expires_at,
        }
        for ticket in store.list_live()
        if ticket.state == "open" and ticket.expires_at > now
    ]
    calls = [
        dict(zip(("id", "time", "agent", "tool", "status", "took", "error"), row, strict=True))
        for row in call_store.list_recent_summaries(_RECENT_CALL_COUNT)
    ]
    recent_agents = call_store.list_agents(window_start_id)
    agents = [*sorted({*policy.get_snapshot().teams, *recent_agents} - {OWNER}), OWNER]
    return Dashboard(tools, tickets, bans, calls, agents, now, change_token)


def _format_tool_row(row: Row) -> Row:
    pool = (
        f"{row['busy']} of {row['pool_size']}" + f", {row['queued']} queued" * bool(row["queued"])
        if "busy" in row
        else ""
    )
    percentile_cells = {
        name: format_duration(ms) if (ms := row.get(f"{name}_ms")) is not None else ""
        for name in ("p50", "p95", "p99")
    }
    identity_cells = {
        "tool": row["tool"],
        "version": row["version"],
        "state": row["state"],
        "breaker": row.get("breaker", ""),
    }
    return (
        identity_cells
        | {"pool": pool}
        | {name: row.get(name, 0) for name in _METRIC_COLUMNS[:4]}
        | percentile_cells
    )


def _format_ticket_row(row: Row) -> Row:
    return row | {"expires": _format_timestamp(row["expires"])}


def _format_ban_row(row: Row) -> Row:
    scope = " in ".join(filter(None, [row["agent"], row["team"] and f"team {row['team']}"]))
    return {"tool": row["tool"], "for": scope or "all agents", "terms": row["terms"]}


def _format_call_row(row: Row) -> Row:
    return row | {"time": _format_timestamp(row["time"]), "took": format_duration(row["took"])}


def _format_cells(row: Row) -> Row:
    """Return `row` as text. Tool names have a higher limit, because look-alikes often differ at the end."""
    return {
        name: escape_invisible(truncate_text(str(cell), 200 if name == "tool" else 70))
        for name, cell in row.items()
    }


def _format_timestamp(seconds: float) -> str:
    return time.strftime("%b %d %H:%M:%S", time.localtime(seconds))
