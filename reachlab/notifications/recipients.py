"""Validate the agent that a webhook is set for."""

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.gateway.call import OWNER
from reachlab.gateway.gateway import Gateway
from reachlab.store.tokens import TokenStore


def validate_recipient(gateway: Gateway, tokens: TokenStore, agent: str) -> None:
    """Raise `InputError` unless `agent` is the owner, is in the policy, or has a token or a webhook."""
    gateway.policy.refresh_snapshot()
    known_agents = {
        OWNER,
        *gateway.policy.get_snapshot().teams,
        *tokens.get_issue_times(),  # Only the server process loads a served spec's agents.
        *filter(None, gateway.outbox.get_addresses()),
    }
    if agent not in known_agents:
        message = format_unknown_name("agent", str(agent), sorted(known_agents))
        raise InputError(f"{message} Create the agent with a grant or a token.")
