"""Storage for notification addresses and pending deliveries."""

import json
import time
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from reachlab.store.database import Database

CHAT_AGENT = ""
"""The reserved agent name for the chat address. It is not a valid name for a real agent."""
DELIVERY_COLUMNS = ("subject", "agent", "state", "attempts", "error")
DeliveryState = Literal["pending", "sent", "failed", "dropped"]


@dataclass(frozen=True, slots=True, repr=False)
class Address:
    """A destination URL and the secret that signs its messages."""

    url: str
    secret: str
    options: dict[str, Any]


class Delivery(NamedTuple):
    """A leased message. `subject` is the id of a task or ticket."""

    subject: str
    agent: str
    attempts: int
    body: str | None


class Outbox:
    """A delivery stores its agent instead of a URL, so it always goes to the agent's current address."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def get_addresses(self) -> dict[str, Address]:
        """Return the addresses by agent name."""
        rows = self._db.query("SELECT agent, url, secret, options FROM addresses")
        return {agent: Address(url, secret, json.loads(options)) for agent, url, secret, options in rows}

    def set_address(self, agent: str, address: Address | None) -> None:
        """Set the address of `agent`, or remove it if `address` is `None`."""
        with self._db.transaction(durable=True):
            self._db.execute("DELETE FROM addresses WHERE agent = ?", (agent,))
            if address:
                values = (agent, address.url, address.secret, json.dumps(address.options))
                self._db.execute("INSERT INTO addresses VALUES (?, ?, ?, ?)", values)

    def enqueue_delivery(self, subject: str, agent: str, body: str | None = None) -> None:
        """Queue a delivery for `agent`, if it has an address."""
        self._db.execute(
            "INSERT INTO deliveries (subject, agent, due_at, body) SELECT ?, agent, ?, ? FROM addresses"
            " WHERE agent = ?",
            (subject, time.time(), body, agent),
        )

    def get_next_due_time(self) -> float | None:
        """Return the earliest due time of the pending deliveries, or `None`."""
        due_at: float | None = self._db.query("SELECT min(due_at) FROM deliveries WHERE state = 'pending'")[
            0
        ][0]
        return due_at

    def lease_deliveries(self, limit: int, lease_seconds: float) -> list[Delivery]:
        """Lease up to `limit` due deliveries. Without an outcome, each is due again in `lease_seconds`."""
        now = time.time()
        with self._db.transaction():
            rows = self._db.query(
                "SELECT subject, agent, attempts + 1, body FROM deliveries"
                " WHERE state = 'pending' AND due_at <= ? ORDER BY due_at LIMIT ?",
                (now, limit),
            )
            for subject, _, attempts, _ in rows:
                sql = "UPDATE deliveries SET attempts = ?, due_at = ? WHERE subject = ?"
                self._db.execute(sql, (attempts, now + lease_seconds, subject))
        return [Delivery(*row) for row in rows]

    def record_attempt(
        self, subject: str, state: DeliveryState, error: str | None, retry_seconds: float = 0
    ) -> None:
        """Record an attempt's outcome. A delivery that stays `pending` is due in `retry_seconds`."""
        self._db.execute(
            "UPDATE deliveries SET state = ?, error = ?, due_at = ? WHERE subject = ? AND state = 'pending'",
            (state, error, time.time() + retry_seconds, subject),
        )

    def list_recent(self, limit: int) -> list[tuple[Any, ...]]:
        """Return the `DELIVERY_COLUMNS` of up to `limit` deliveries, newest first."""
        sql = f"SELECT {', '.join(DELIVERY_COLUMNS)} FROM deliveries ORDER BY rowid DESC LIMIT ?"
        return self._db.query(sql, (limit,))
