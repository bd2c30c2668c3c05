"""Check identity, grants and bans. The default is to deny, and a ban overrides a grant."""

import math
import time

from reachlab.gateway.call import OWNER, CallError
from reachlab.gateway.policy.model import Ban, Grant, Grantee, PolicySnapshot


def check_identity(policy: PolicySnapshot, agent: str, conversation: str | None) -> None:
    """Deny an agent that is not in the policy, unless `conversation` has a grant."""
    if agent != OWNER and agent not in policy.teams and ("conversation", conversation) not in policy.grants:
        message = f"The agent {agent!r} has no grants. The owner can grant it tools with `grant`."
        raise CallError("denied", "identity", message)


def check_bans(policy: PolicySnapshot, agent: str, tool: str) -> None:
    """Deny a tool that is banned."""
    if policy.bans and (ban := _find_ban(policy, agent, tool)):
        remaining_seconds = ban.until and ban.until - time.time()
        duration_text = f" for another {math.ceil(remaining_seconds):,} s" if remaining_seconds else ""
        message = f"{tool} is banned for {agent!r}{duration_text}" + (
            f": {ban.reason}" if ban.reason else "."
        )
        raise CallError("denied", "ban", message, retry_after=remaining_seconds)


def check_grants(policy: PolicySnapshot, agent: str, tool: str, conversation: str | None) -> list[Grant]:
    """Deny a tool that is not granted. Return the grants that allow it; the owner needs none."""
    if agent == OWNER:
        return []
    if not (grants := _find_grants(policy, agent, tool, conversation)):
        raise CallError("denied", "grant", f"The agent {agent!r} has no grant for {tool}.")
    return grants


def can_call(policy: PolicySnapshot, agent: str, tool: str, conversation: str | None) -> bool:
    """Whether the agent may call the tool with at least some arguments."""
    is_granted = agent == OWNER or bool(_find_grants(policy, agent, tool, conversation))
    return is_granted and not (policy.bans and _find_ban(policy, agent, tool))


def _find_grants(policy: PolicySnapshot, agent: str, tool: str, conversation: str | None) -> list[Grant]:
    team = policy.teams.get(agent)
    holders: tuple[Grantee, ...] = (("agent", agent), ("team", team), ("conversation", conversation))
    return [
        grant
        for holder in holders
        if (grants_by_tool := policy.grants.get(holder))
        for grant in (*grants_by_tool.get(tool, ()), *grants_by_tool.get("*", ()))
        if grant.matches_tool(tool) and grant.agent in (None, agent) and grant.team in (None, team)
    ]


def _find_ban(policy: PolicySnapshot, agent: str, tool: str) -> Ban | None:
    team, now = policy.teams.get(agent), time.time()
    bans = [
        ban
        for ban in policy.bans
        if ban.agent in (None, agent) and ban.team in (None, team) and ban.matches_tool(tool)
        if ban.until is None or ban.until > now
    ]
    return max(bans, key=lambda ban: ban.until or math.inf, default=None)
