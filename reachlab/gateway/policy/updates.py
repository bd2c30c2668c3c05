"""Update and list the stored policy. An update that would have no effect is an error."""

import math
import time
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime
from difflib import get_close_matches
from typing import Any

from reachlab.core.caller_warnings import warn_caller
from reachlab.core.errors import InputError
from reachlab.gateway.call import OWNER
from reachlab.gateway.policy.model import Ban, Clause, Grant, Policy, RateLimit, StandingApproval
from reachlab.gateway.policy.rules import check_syntax

COLUMNS = ["kind", "tool", "agent", "team", "conversation", "vendor", "terms", "source"]
Scope = dict[str, str | None]
_TYPO_SIMILARITY = 0.75
"""The minimum similarity for a name to count as a typo. It allows swapping two of four letters."""


def add_grants(
    policy: Policy,
    tools: str | Iterable[str],
    scope: Scope,
    rules: str | Iterable[str],
    tool_names: Collection[str],
) -> None:
    """Store a grant for each tool. The tool need not be registered yet."""
    grants = [
        Grant.parse_fields({"tool": tool, "rules": _to_list(rules), **scope}, "grant")
        for tool in _to_list(tools)
    ]
    for rule in {rule for grant in grants for rule in grant.rules}:
        check_syntax(rule, "grant")
    _add_clauses(policy, grants, tool_names)


def revoke_grants(policy: Policy, tools: str | Iterable[str], scope: Scope) -> None:
    """Remove the grants and standing approvals that match `tools` and `scope`."""
    _remove_clauses(
        policy,
        (Grant, StandingApproval),
        [Grant.parse_fields({"tool": tool, **scope}, "revoke") for tool in _to_list(tools)],
    )


def add_bans(
    policy: Policy,
    tools: str | Iterable[str],
    scope: Scope,
    seconds: float | None,
    reason: str | None,
    tool_names: Collection[str],
) -> None:
    """Store a ban for each tool."""
    if seconds is not None and not 0 < seconds < 1e10:
        raise InputError(f"ban: seconds must be above 0, not {seconds}. Omit it for a permanent ban.")
    until = seconds and time.time() + seconds
    bans = [
        Ban.parse_fields({"tool": tool, "until": until, "reason": reason, **scope}, "ban")
        for tool in _to_list(tools)
    ]
    _add_clauses(policy, bans, tool_names)


def remove_bans(policy: Policy, tools: str | Iterable[str], scope: Scope, *, exact: bool = False) -> None:
    """Remove the bans that match `tools` and `scope`. With `exact`, a `*` in `tools` matches only itself."""
    patterns = [Ban.parse_fields({"tool": tool, **scope}, "unban") for tool in _to_list(tools)]
    _remove_clauses(policy, (Ban,), patterns, exact=exact)


def set_limit(policy: Policy, rate: str | None, scope: Scope, tool_names: Collection[str]) -> None:
    """Store a rate limit, or remove it if `rate` is `None`."""
    if rate is None:
        _remove_clauses(policy, (RateLimit,), [RateLimit.parse_fields({"rate": "1/day", **scope}, "limit")])
    else:
        _add_clauses(policy, [RateLimit.parse_fields({"rate": rate, **scope}, "limit")], tool_names)


def list_clauses(policy: Policy) -> list[dict[str, Any]]:
    """Return one row for each clause that has not expired."""
    policy.refresh_snapshot()
    now = time.time()
    return [
        {name: getattr(clause, name, None) for name in COLUMNS}
        | {"kind": _format_kind(clause), "terms": _format_terms(clause)}
        for clause in policy.get_snapshot().clauses
        if (getattr(clause, "until", None) or math.inf) > now
    ]


def _add_clauses(
    policy: Policy, clauses: Sequence[Grant | Ban | RateLimit], tool_names: Collection[str]
) -> None:
    """Store `clauses`. An unknown name may be registered later, so a probable typo only warns."""
    snapshot = policy.get_snapshot()
    agents = {OWNER, *snapshot.teams}
    teams = {
        *snapshot.teams.values(),
        *(clause.team for clause in snapshot.clauses if isinstance(clause, Grant)),
    }
    policy.add_clauses(clauses)
    for clause in clauses:
        names_to_check: list[tuple[str, str | None, Collection[str]]] = [("tool", clause.tool, tool_names)]
        if not isinstance(clause, RateLimit) and any(map(clause.matches_tool, tool_names)):
            names_to_check = []
        if not isinstance(clause, Grant):  # A grant declares its agent and team.
            names_to_check += [
                ("agent", clause.agent, agents),
                ("team", getattr(clause, "team", None), [*filter(None, teams)]),
            ]
        for kind, name, known_names in names_to_check:
            if (
                name
                and name not in known_names
                and (close_matches := get_close_matches(name, known_names, 1, _TYPO_SIMILARITY))
            ):
                message = f"The {_format_kind(clause)} is stored, but no {kind} is named {name!r} yet."
                warn_caller(f"{message} Did you mean {close_matches[0]!r}?")


def _remove_clauses(
    policy: Policy,
    clause_types: tuple[type[Clause], ...],
    patterns: list[Grant] | list[Ban] | list[RateLimit],
    *,
    exact: bool = False,
) -> None:
    policy.refresh_snapshot()
    removed: list[Clause] = []
    for pattern in patterns:
        matches = [
            clause
            for clause in policy.get_snapshot().clauses
            if isinstance(clause, clause_types)
            and (clause.key == pattern.key if exact else _matches_pattern(pattern, clause))
        ]
        description = (
            f"{_format_kind(pattern)} of {pattern.tool!r}" if pattern.tool else _format_kind(pattern)
        )
        if not matches:
            raise InputError(f"There is no such {description}. `permissions` lists the current policy.")
        stored = [clause for clause in matches if not clause.source]
        if not stored or any(
            clause.source and not isinstance(stored[0], StandingApproval) for clause in matches
        ):
            source = next(clause.source for clause in matches if clause.source)
            raise InputError(f"The {description} comes from {source}. Change it there, or use a ban.")
        removed += stored
    policy.remove_clauses(removed)


def _matches_pattern(pattern: Grant | Ban | RateLimit, clause: Any) -> bool:
    names = ("agent", "team", "conversation", "vendor")
    if any(getattr(pattern, name, None) != getattr(clause, name, None) for name in names):
        return False
    return (
        bool(pattern.tool == clause.tool)
        if isinstance(pattern, RateLimit)
        else pattern.matches_tool(clause.tool)
    )


def _format_kind(clause: Clause) -> str:
    return clause.KIND.lower()


def _format_terms(clause: Clause) -> str:
    match clause:
        case Grant():
            return "; ".join(clause.rules)
        case Ban():
            until = (
                clause.until and f"until {datetime.fromtimestamp(clause.until, UTC):%Y-%m-%d %H:%M:%S} UTC"
            )
            return ", ".join(term for term in (until, clause.reason) if term)
        case StandingApproval():
            return f"standing approval by {clause.by}"
    return clause.rate if isinstance(clause, RateLimit) else ""


def _to_list(names: str | Iterable[str]) -> list[str]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
