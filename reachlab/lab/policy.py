"""Agents, grants, bans, rate limits and secrets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

from reachlab.gateway.call import OWNER, Call
from reachlab.gateway.policy import updates
from reachlab.gateway.policy.model import Agent
from reachlab.gateway.registered_tool import ToolHealth
from reachlab.lab.base import LabBase
from reachlab.views.explanation import ExplanationView

if TYPE_CHECKING:
    import pandas as pd

Names = str | Iterable[str]


class PolicyMethods(LabBase):
    """Methods that set the access policy. A stored change reaches every process within a second."""

    def agent(self, name: str, *, team: str | None = None) -> None:
        """Declare an agent and its team. It may call only the tools granted to it or to its team.

        Args:
            name: The agent's name.
            team: The team that the agent belongs to.
        """
        self._gateway.policy.add_clauses([Agent.parse_fields({"agent": name, "team": team}, "agent")])

    def grant(
        self,
        tools: Names,
        agent: str | None = None,
        *,
        team: str | None = None,
        conversation: str | None = None,
        rules: Names = (),
    ) -> None:
        """Allow an agent, a team or one conversation to call tools.

        Args:
            tools: One or more tool names, in which `*` is a wildcard.
            agent: The agent that receives the grant.
            team: The team that receives the grant.
            conversation: The id of the conversation that receives the grant.
            rules: One or more CEL expressions that the arguments of a call must satisfy.

        >>> lab.grant("get_rate", "analyst", rules="base in ['USD', 'EUR'] && quote == 'CNY'")
        """
        scope = {"agent": agent, "team": team, "conversation": conversation}
        updates.add_grants(self._gateway.policy, tools, scope, rules, self._registry.get_active_tools())

    def revoke(
        self,
        tools: Names,
        agent: str | None = None,
        *,
        team: str | None = None,
        conversation: str | None = None,
    ) -> None:
        """Remove the grants and standing approvals for tools.

        Args:
            tools: One or more tool names, in which `*` is a wildcard.
            agent: The agent whose grants and standing approvals are removed.
            team: The team whose grants are removed.
            conversation: The id of the conversation whose grants are removed.
        """
        updates.revoke_grants(
            self._gateway.policy, tools, {"agent": agent, "team": team, "conversation": conversation}
        )

    def ban(
        self,
        tools: Names,
        agent: str | None = None,
        *,
        team: str | None = None,
        seconds: float | None = None,
        reason: str | None = None,
    ) -> None:
        """Deny calls to tools, regardless of grants.

        Without `agent` and `team`, the ban applies to every agent, including the owner.

        Args:
            tools: One or more tool names, in which `*` is a wildcard.
            agent: The agent to ban.
            team: The team to ban.
            seconds: The duration of the ban. Default: until `unban` removes it.
            reason: The explanation that a denied caller receives.
        """
        reason = reason and self._gateway.redact_text(reason)
        scope = {"agent": agent, "team": team}
        updates.add_bans(
            self._gateway.policy, tools, scope, seconds, reason, self._registry.get_active_tools()
        )

    def unban(
        self, tools: Names, agent: str | None = None, *, team: str | None = None, exact: bool = False
    ) -> None:
        """Remove bans.

        Args:
            tools: One or more tool names, in which `*` is a wildcard.
            agent: The agent that the ban names, if any.
            team: The team that the ban names, if any.
            exact: Remove only a wildcard ban itself, and keep the other bans that its pattern matches.
        """
        updates.remove_bans(self._gateway.policy, tools, {"agent": agent, "team": team}, exact=exact)

    def limit(
        self,
        rate: str | None,
        *,
        agent: str | None = None,
        tool: str | None = None,
        vendor: str | None = None,
    ) -> None:
        """Set or remove the rate limit on the calls that match all of `agent`, `tool` and `vendor`.

        Args:
            rate: A rate such as `100/minute`. `None` removes the limit.
            agent: Count only this agent's calls.
            tool: Count only calls to this tool.
            vendor: Count only calls to this vendor's tools.

        >>> lab.limit("100/minute", vendor="acme")
        """
        scope = {"agent": agent, "tool": tool, "vendor": vendor}
        updates.set_limit(self._gateway.policy, rate, scope, self._registry.get_active_tools())

    def permissions(self) -> pd.DataFrame:
        """Return the active agents, grants, bans, standing approvals and rate limits as a data frame."""
        import pandas as pd

        return pd.DataFrame(updates.list_clauses(self._gateway.policy), columns=updates.COLUMNS)

    def why(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        agent: str = OWNER,
        conversation: str | None = None,
        by_model: bool = False,
    ) -> ExplanationView:
        """Explain why a call would be allowed or denied.

        The call is not executed, logged or counted against rate limits.

        Args:
            name: The tool's name, or `NAME@VERSION`.
            arguments: The tool's arguments.
            agent: The calling agent, whose grants and rate limits apply.
            conversation: A conversation id whose grants also apply.
            by_model: Evaluate it as a model's call, in a run or through the server.

        >>> lab.why("get_rate", agent="stranger").status
        'denied'
        """
        call = Call(name, arguments, agent, conversation=conversation, by_model=by_model)
        return ExplanationView.from_explanation(self._gateway.explain_call(call))

    def health(self) -> pd.DataFrame:
        """Return the state, circuit breaker and pool use of each tool version in this process."""
        import pandas as pd

        rows = [asdict(item) for item in self._registry.get_health()]
        return pd.DataFrame(rows, columns=[item.name for item in fields(ToolHealth)])

    def secret(self, *values: str) -> None:
        """Redact values in the log, in displays and in model requests, until the lab is closed.

        Args:
            *values: The secrets, each a string of at least 4 characters.
        """
        self._gateway.secrets.declare_values(values)

    def sample(self, share: float) -> None:
        """Store arguments and results for only a fraction of successful calls. Every call is still logged.

        Args:
            share: The fraction, from 0 to 1.
        """
        self._gateway.set_sample_rate(share)
