"""Signed links, each of which lets its holder decide one ticket."""

import hmac
import time

from reachlab.store.outbox import CHAT_AGENT, Address, Outbox
from reachlab.store.tickets import Ticket

LINK_PATH_PREFIX = "/approve/"


def create_link(ticket: Ticket, chat: Address) -> str:
    """Create a signed link for `ticket`. It is sent to the chat and never stored."""
    expires_at = int(min(ticket.expires_at + 1, time.time() + chat.options["link_seconds"]))
    return f"{chat.options['server']}{LINK_PATH_PREFIX}{_build_token(ticket.id, str(expires_at), chat)}"


def compute_shared_signature(chat: Address) -> str:
    """Compute the signature that every link of this lab must contain.

    The gateway redacts it as a secret, so a link that a tool reads from the chat is unusable.
    """
    return _sign_text("mark", chat)


class LinkVerifier:
    """Verifies links with the current signing key."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox

    def verify_token(self, token: str) -> tuple[str, bool] | None:
        """Return the ticket id and whether the link has expired, or `None` if `token` is invalid."""
        chat, parts = self._outbox.get_addresses().get(CHAT_AGENT), token.split("-")
        if chat and token.isascii() and len(parts) == 4:
            ticket_id, expires_at = parts[:2]
            if hmac.compare_digest(token, _build_token(ticket_id, expires_at, chat)):
                return ticket_id, int(expires_at) <= time.time()
        return None


def _build_token(ticket_id: str, expires_at: str, chat: Address) -> str:
    return "-".join(
        [ticket_id, expires_at, _sign_text(f"{ticket_id}-{expires_at}", chat), compute_shared_signature(chat)]
    )


def _sign_text(text: str, chat: Address) -> str:
    return hmac.new(chat.secret.encode(), text.encode(), "sha256").hexdigest()[:32]
