"""Parse the `agents` and `limits` sections of a spec file into policy clauses."""

from collections.abc import Iterator
from typing import Any

from pydantic import Field, field_validator, model_validator

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.record import Record
from reachlab.gateway.policy.model import Agent, Clause, Grant, RateLimit
from reachlab.gateway.policy.rules import check_syntax


class _AgentSpec(Record):
    team: str | None = None
    tools: tuple[str, ...] = ()
    rules: dict[str, str | tuple[str, ...]] = Field(default_factory=dict)
    rate_limit: Any = None

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return {"tools": value} if isinstance(value, list | str) else value or {}

    @field_validator("tools", mode="before")
    @classmethod
    def _wrap_single_tool(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value


class _LimitsSpec(Record):
    agents: dict[str, Any] = Field(default_factory=dict)
    tools: dict[str, Any] = Field(default_factory=dict)
    vendors: dict[str, Any] = Field(default_factory=dict)


def parse_clauses(agents: Any, limits: Any, location: str) -> list[Clause]:
    """Return the clauses that `agents` and `limits` define, or raise `InputError`."""
    if not isinstance(agents or {}, dict):
        raise InputError(
            f"{location}: agents must map each agent's name to its tools, as in `analyst: [get_rate]`."
        )
    clauses = [
        clause
        for name, fields in (agents or {}).items()
        for clause in _parse_agent(name, fields, f"{location}: agent {name!r}")
    ]
    for kind, rates in _LimitsSpec.parse_fields(limits or {}, f"{location}: limits"):
        for name, rate in rates.items():
            clauses.append(
                RateLimit.parse_fields({kind[:-1]: name, "rate": rate}, f"{location}: limits.{kind}.{name}")
            )
    return clauses


def _parse_agent(name: str, fields: Any, location: str) -> Iterator[Clause]:
    spec = _AgentSpec.parse_fields(fields, location)
    yield Agent.parse_fields({"agent": name, "team": spec.team}, location)
    rules = {tool: (value,) if isinstance(value, str) else value for tool, value in spec.rules.items()}
    grants = [Grant.parse_fields({"tool": tool, "agent": name}, location) for tool in spec.tools]
    yield from (grant for grant in grants if grant.tool not in rules)
    for tool, tool_rules in rules.items():
        if not any(grant.matches_tool(tool) for grant in grants):
            raise InputError(
                f"{location}: rules: among its tools, {format_unknown_name('tool', tool, spec.tools)}"
            )
        for rule in tool_rules:
            check_syntax(rule, location)
        yield Grant(tool=tool, agent=name, rules=tool_rules)
    if spec.rate_limit is not None:
        yield RateLimit.parse_fields({"agent": name, "rate": spec.rate_limit}, location)
