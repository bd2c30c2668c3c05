"""Issue and revoke the bearer tokens of the server's clients."""

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.gateway.call import OWNER, validate_name
from reachlab.store.tokens import TokenStore


def issue_token(store: TokenStore, agent: str) -> str:
    """Return a new token for `agent`, which must be a valid name other than `owner`."""
    if agent == OWNER:
        raise InputError(
            "agent='owner' cannot have a token. Use another agent name, and grant it the tools it needs."
        )
    validate_name("agent", agent)
    return store.issue_token(agent)


def revoke_token(store: TokenStore, agent: str) -> None:
    """Revoke the token of `agent`, or raise `InputError` if it has none."""
    if agent not in (token_holders := store.get_issue_times()):
        raise InputError(format_unknown_name("agent with a token", agent, token_holders))
    store.revoke_token(agent)
