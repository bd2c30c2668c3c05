"""The policy's clauses (agents, grants, bans, standing approvals, rate limits) and their cache."""

import json
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from reachlab.core.record import Record
from reachlab.store.database import Database
from reachlab.store.policy import PolicyStore

REFRESH_SECONDS = 0.25
"""The maximum delay before a change made by another process takes effect."""
_SECONDS_PER_UNIT = {
    "second": 1,
    "sec": 1,
    "s": 1,
    "minute": 60,
    "min": 60,
    "hour": 3600,
    "h": 3600,
    "day": 86400,
}
_RATE_PATTERN = re.compile(
    rf"(\d{{1,9}}) ?(?:/|per) ?(\d{{1,9}}(?:\.\d+)?)? ?({'|'.join(_SECONDS_PER_UNIT)})s?"
)
_write_count_lock = threading.Lock()

Name = Annotated[str, Field(min_length=1)]


class Clause(Record):
    """One item of policy. A later one with the same key replaces it."""

    KIND: ClassVar[str]
    """Part of the stored key, and of `lab.permissions()`, so it never changes."""
    _KEY_FIELDS: ClassVar[tuple[str, ...]]

    source: str | None = Field(default=None, exclude=True)
    """The spec file that defines the clause, which is then not stored and applies only where it is loaded."""

    @property
    def key(self) -> str:
        """The storage key: `KIND` and the values of `_KEY_FIELDS`."""
        return json.dumps([self.KIND, *(getattr(self, name) for name in self._KEY_FIELDS)])


class Agent(Clause):
    """An agent, and its team."""

    KIND = "Agent"
    _KEY_FIELDS = ("agent",)
    agent: Name
    team: Name | None = None


class _ToolClause(Clause):
    tool: Name
    """A tool name, in which `*` matches any text."""
    agent: Name | None = None
    team: Name | None = None

    def matches_tool(self, tool: str) -> bool:
        """Whether `self.tool` matches the name `tool`."""
        return self.tool == tool or ("*" in self.tool and _compile_tool_matcher(self.tool)(tool) is not None)


class Grant(_ToolClause):
    """Allows a tool, subject to `rules`, to callers that match all of `agent`, `team` and `conversation`."""

    KIND = "Grant"
    _KEY_FIELDS = ("tool", "agent", "team", "conversation")
    conversation: Name | None = None
    rules: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _require_grantee(self) -> Self:
        if not (self.agent or self.team or self.conversation):
            raise ValueError("name an agent, a team or a conversation")
        return self

    def __str__(self) -> str:
        grantees = [f"{kind} {name!r}" for kind in self._KEY_FIELDS[1:] if (name := getattr(self, kind))]
        return f"{self.tool!r} is granted to {' in '.join(grantees)}" + (
            f" by {self.source}" if self.source else ""
        )


class Ban(_ToolClause):
    """Denies a tool to `agent` or `team`; if both are `None`, to every caller."""

    KIND = "Ban"
    _KEY_FIELDS = ("tool", "agent", "team")
    until: float | None = None
    reason: str | None = None


class StandingApproval(Clause):
    """Lets an agent call a tool without approval, for as long as the tool has this content hash."""

    KIND = "Allowance"
    _KEY_FIELDS = ("tool", "agent")
    tool: Name
    agent: Name
    hash: str
    by: str | None = None


class RateLimit(Clause):
    """Limits the calls that match all of `agent`, `tool` and `vendor` to `rate`, in a sliding window."""

    KIND = "Limit"
    _KEY_FIELDS = ("agent", "tool", "vendor")
    rate: str
    agent: Name | None = None
    tool: Name | None = None
    vendor: Name | None = None

    @field_validator("rate", mode="before")
    @classmethod
    def _validate_rate(cls, rate: Any) -> Any:
        match = _RATE_PATTERN.fullmatch(rate.strip().lower()) if isinstance(rate, str) else None
        if not match or not int(match[1]) or not float(match[2] or 1):
            raise ValueError(f"{rate!r} is not a rate. Write it like 100/minute or 5/10 seconds")
        return match[0]

    @cached_property
    def window(self) -> tuple[int, float]:
        """The maximum number of calls, and the window's length in seconds."""
        max_calls, unit_count, unit = _RATE_PATTERN.findall(self.rate)[0]
        return int(max_calls), float(unit_count or 1) * _SECONDS_PER_UNIT[unit]

    @cached_property
    def scope(self) -> str:
        """The key under which calls are counted, such as `agent:analyst`."""
        return (
            ",".join(f"{kind}:{name}" for kind in self._KEY_FIELDS if (name := getattr(self, kind))) or "lab"
        )


def format_scope(scope: str) -> str:
    """Format a `Limit.scope` for a message: `agent:a,tool:t` becomes `agent a on tool t`."""
    return scope.replace(":", " ").replace(",", " on ")


_CLAUSE_TYPES: dict[str, type[Clause]] = {
    kind.KIND: kind for kind in (Agent, Grant, Ban, StandingApproval, RateLimit)
}
Grantee = tuple[Literal["agent", "team", "conversation"], str | None]


class PolicySnapshot:
    """An indexed, immutable copy of the policy, which any thread may read."""

    def __init__(self, clauses: Iterable[Clause]) -> None:
        self.clauses = list(clauses)
        self.teams = {clause.agent: clause.team for clause in self.clauses if isinstance(clause, Agent)}
        self.bans = [clause for clause in self.clauses if isinstance(clause, Ban)]
        self.standing_approvals = {
            (clause.agent, clause.tool, clause.hash)
            for clause in self.clauses
            if isinstance(clause, StandingApproval)
        }
        self.limits = [clause for clause in self.clauses if isinstance(clause, RateLimit)]
        # Indexed by grantee, then by tool. All wildcard grants are under "*".
        self.grants: dict[Grantee, dict[str, list[Grant]]] = {}
        for clause in self.clauses:
            if isinstance(clause, Grant):
                grantee: Grantee = ("agent", clause.agent) if clause.agent else ("team", clause.team)
                if clause.conversation:
                    grantee = ("conversation", clause.conversation)
                if clause.agent:
                    self.teams.setdefault(clause.agent, None)
                by_tool = self.grants.setdefault(grantee, defaultdict(list))
                by_tool["*" if "*" in clause.tool else clause.tool].append(clause)


class Policy:
    """The stored clauses, which every process on the lab shares, and those of the loaded spec files."""

    _write_count = 0  # Shared by all labs in this process, so that each detects a change immediately.

    def __init__(self, db: Database) -> None:
        self._lock = threading.Lock()
        self._store = PolicyStore(db)
        self._stored_clauses: dict[str, Clause] = {}
        self._spec_clauses: dict[str, list[Clause]] = {}
        self._revision = 0
        self._snapshot = PolicySnapshot([])
        self._refresh_state = (-1, 0.0)

    def get_snapshot(self) -> PolicySnapshot:
        """Return the policy, refreshed after a write in this process or after `REFRESH_SECONDS`."""
        write_count, refresh_deadline = self._refresh_state
        if write_count != Policy._write_count or time.monotonic() > refresh_deadline:
            self.refresh_snapshot()
        return self._snapshot

    def refresh_snapshot(self) -> None:
        """Read the changes that were stored since the last refresh, by any process."""
        refresh_state = (Policy._write_count, time.monotonic() + REFRESH_SECONDS)
        # Query before taking `_lock` to avoid a deadlock: another caller may hold the database lock.
        changes = self._store.list_changes_since(self._revision)
        with self._lock:
            if new_bodies := {key: body for revision, key, body in changes if revision > self._revision}:
                for key, body in new_bodies.items():
                    self._stored_clauses.pop(key, None)
                    if body is not None:
                        self._stored_clauses[key] = _CLAUSE_TYPES[json.loads(key)[0]].model_validate_json(
                            body
                        )
                self._revision = changes[-1][0]
                self._rebuild_snapshot()
            self._refresh_state = refresh_state

    def add_clauses(self, clauses: Iterable[Clause]) -> None:
        """Store clauses."""
        self._write_changes({clause.key: clause.model_dump_json(exclude_defaults=True) for clause in clauses})

    def remove_clauses(self, clauses: Iterable[Clause]) -> None:
        """Remove stored clauses."""
        self._write_changes({clause.key: None for clause in clauses})

    def load_clauses(self, source: str, clauses: Iterable[Clause]) -> None:
        """Replace the clauses of the spec file `source`."""
        with self._lock:
            self._spec_clauses[source] = [clause.model_copy(update={"source": source}) for clause in clauses]
            self._rebuild_snapshot()

    def _write_changes(self, changes: dict[str, str | None]) -> None:
        self._store.save_changes(changes)
        with _write_count_lock:
            Policy._write_count += 1

    def _rebuild_snapshot(self) -> None:
        spec_clauses = [clause for clauses in self._spec_clauses.values() for clause in clauses]
        self._snapshot = PolicySnapshot([*spec_clauses, *self._stored_clauses.values()])


@lru_cache(maxsize=1024)
def _compile_tool_matcher(tool: str) -> Callable[[str], object]:
    return re.compile(".*".join(map(re.escape, tool.split("*"))), re.DOTALL).fullmatch
