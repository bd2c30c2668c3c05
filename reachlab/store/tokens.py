"""Storage for the bearer tokens that authenticate agents to a server."""

import secrets
import time
from datetime import UTC, datetime
from hashlib import sha256

from reachlab.store.database import Database

CACHE_TTL_SECONDS = 0.25
"""The maximum time for which a token revoked by another process is still accepted."""


class TokenStore:
    """Stores only SHA-256 hashes. A token has 256 random bits, so a fast hash is sufficient."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._cache: dict[bytes, tuple[str, float]] = {}

    def issue_token(self, agent: str) -> str:
        """Create and return a token for `agent`, replacing any existing token."""
        token = f"rlab_{secrets.token_hex(32)}"
        with self._db.transaction(durable=True):
            row = (agent, sha256(token.encode()).digest(), time.time())
            self._db.execute("INSERT OR REPLACE INTO tokens VALUES (?, ?, ?)", row)
        self._cache.clear()
        return token

    def revoke_token(self, agent: str) -> None:
        """Delete the token of `agent`."""
        with self._db.transaction(durable=True):
            self._db.execute("DELETE FROM tokens WHERE agent = ?", (agent,))
        self._cache.clear()

    def get_issue_times(self) -> dict[str, datetime]:
        """Return the issue time of each token, by agent name."""
        rows = self._db.query("SELECT agent, issued_at FROM tokens ORDER BY agent")
        return {agent: datetime.fromtimestamp(int(issued_at), UTC) for agent, issued_at in rows}

    def find_agent(self, token: bytes) -> str | None:
        """Return the agent that owns `token`, or `None`."""
        token_hash, now = sha256(token).digest(), time.monotonic()
        if (cached := self._cache.get(token_hash)) and now < cached[1]:
            return cached[0]
        for (agent,) in self._db.query("SELECT agent FROM tokens WHERE hash = ?", (token_hash,)):
            self._cache[token_hash] = (agent, now + CACHE_TTL_SECONDS)
            return str(agent)
        return None
