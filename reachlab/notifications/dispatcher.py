"""Deliver the outbox: webhooks to agents, and new tickets to the chat."""

import logging
import threading
import time
from contextlib import suppress
from typing import Any

from reachlab.core.backoff import compute_backoff
from reachlab.core.errors import InputError, StoreError
from reachlab.core.poller import Poller
from reachlab.gateway.approvals import signed_links
from reachlab.gateway.gateway import Gateway
from reachlab.notifications import chat, webhooks
from reachlab.notifications.http_post import POST_TIMEOUT_SECONDS, PostResult, post_json, validate_url
from reachlab.store.outbox import CHAT_AGENT, Address, Delivery, DeliveryState

MAX_ATTEMPTS = 10
"""The retry delay starts at 1 s and grows fourfold, so the last attempt is after about a day."""
_MAX_SENDER_THREADS = 16
_LEASE_SECONDS = 3 * POST_TIMEOUT_SECONDS
_HTTP_GONE = 410
_TRANSIENT_CLIENT_ERRORS = (408, 425, 429)


class NotificationDispatcher:
    """Sends due messages. Any process on the lab may send one; a lease ensures that only one does."""

    def __init__(self, gateway: Gateway) -> None:
        self.outbox = gateway.outbox
        self.poller = Poller("reachlab deliveries", self._poll_once)
        self._secrets = gateway.secrets
        self._tickets = gateway.tickets
        self._lock = threading.Lock()
        self._senders: set[threading.Thread] = set()
        self._is_closed = False
        gateway.add_ticket_listener(lambda _: self.send_due_deliveries())
        self.send_due_deliveries()

    def set_webhook(self, agent: str, url: str | None, secret: str | None) -> str | None:
        """Set or remove an agent's webhook, and return its secret. `secret=None` keeps an existing one."""
        if url is None:
            return self._set_address(agent, None)
        if secret is not None:
            webhooks.decode_secret(secret)
        url = validate_url(url, "The webhook URL")
        return self._set_address(agent, Address(url, secret or self._get_or_create_secret(agent), {}))

    def set_chat(self, url: str | None, server: str | None, template: Any, link_seconds: float) -> None:
        """Set the chat's URL. `url=None` removes it, which invalidates every link."""
        if url is None:
            self._set_address(CHAT_AGENT, None)
            return
        url = validate_url(url, "The chat URL")
        if server is None or "?" in (server := validate_url(server, "The server URL")):
            raise InputError(
                "Set server to a URL that approvers can reach, with no query, such as https://lab.example.com."
            )
        if not link_seconds > 0:
            raise InputError(f"link_seconds must be greater than 0, not {link_seconds}.")
        options = {
            "server": server.rstrip("/"),
            "template": None if template is None else chat.parse_template(template),
            "link_seconds": link_seconds,
        }
        self._set_address(CHAT_AGENT, Address(url, self._get_or_create_secret(CHAT_AGENT), options))

    def send_due_deliveries(self) -> None:
        """Start sending the messages that are due, and poll until the others are."""
        with suppress(StoreError):
            if not self._poll_once():
                return
        self.poller.request_poll()

    def is_due_within(self, seconds: float) -> bool:
        """Whether a message is being sent, or is due within `seconds`."""
        due_time = self.outbox.get_next_due_time()
        return due_time is not None and due_time <= time.time() + seconds

    def close(self) -> None:
        """Wait for the posts in flight. The other messages stay in the outbox."""
        self.poller.close()
        with self._lock:
            self._is_closed = True
            senders = list(self._senders)
        for sender in senders:
            sender.join(_LEASE_SECONDS)

    def _get_or_create_secret(self, agent: str) -> str:
        address = self.outbox.get_addresses().get(agent)
        return address.secret if address else webhooks.generate_secret()

    def _set_address(self, agent: str, address: Address | None) -> str | None:
        self.outbox.set_address(agent, address)
        self._load_addresses()
        return address.secret if address else None

    def _load_addresses(self) -> dict[str, Address]:
        """Read the current addresses, and register their secrets for redaction."""
        addresses = self.outbox.get_addresses()
        self._secrets.add_values(address.secret for address in addresses.values())
        if chat_address := addresses.get(CHAT_AGENT):
            self._secrets.add_values([chat_address.url, signed_links.compute_shared_signature(chat_address)])
        return addresses

    def _poll_once(self) -> bool:
        self._load_addresses()
        due_time = self.outbox.get_next_due_time()
        if due_time is not None and due_time <= time.time():
            with self._lock:
                for delivery in self._lease_deliveries(_MAX_SENDER_THREADS - len(self._senders)):
                    # Not a daemon, so that interpreter exit does not abort the post.
                    sender = threading.Thread(target=self._send_until_empty, args=(delivery,), daemon=False)
                    sender.start()
                    self._senders.add(sender)
        return due_time is not None

    def _lease_deliveries(self, max_count: int) -> list[Delivery]:
        return [] if self._is_closed else self.outbox.lease_deliveries(max_count, _LEASE_SECONDS)

    def _send_until_empty(self, first_delivery: Delivery) -> None:
        try:
            with suppress(StoreError):  # The message is due again when its lease ends.
                deliveries = [first_delivery]
                while deliveries:
                    self._send_delivery(deliveries[0])
                    deliveries = self._lease_deliveries(1) if threading.main_thread().is_alive() else []
        finally:
            with self._lock:
                self._senders.discard(threading.current_thread())

    def _send_delivery(self, delivery: Delivery) -> None:
        subject, body, address = delivery.subject, delivery.body, self._load_addresses().get(delivery.agent)
        if address is None:
            self.outbox.record_attempt(subject, "dropped", "The address was removed.")
        elif body is not None:
            self._record_attempt(
                delivery, post_json(address.url, body, webhooks.build_headers(subject, body, address.secret))
            )
        elif (
            (ticket := self._tickets.get_ticket(subject))
            and ticket.state == "open"
            and ticket.expires_at > time.time()
        ):
            body = chat.build_message(
                ticket, signed_links.create_link(ticket, address), address.options["template"]
            )
            self._record_attempt(delivery, post_json(address.url, body, {}))
        else:
            self.outbox.record_attempt(subject, "dropped", "The ticket was no longer open.")

    def _record_attempt(self, delivery: Delivery, post_result: PostResult) -> None:
        status = post_result.status or 0
        if delivery.agent == CHAT_AGENT:
            # A chat cannot deduplicate by message id, and its 4xx means an invalid payload or a revoked URL.
            is_rejected = 400 <= status < 500 and status not in _TRANSIENT_CLIENT_ERRORS
            is_final = post_result.is_unconfirmed or is_rejected
        else:
            is_final = status == _HTTP_GONE  # Standard Webhooks retries every other status.
        state: DeliveryState = "failed" if is_final or delivery.attempts >= MAX_ATTEMPTS else "pending"
        error = post_result.error and self._secrets.redact_text(post_result.error)
        backoff_seconds = compute_backoff(delivery.attempts, 1, factor=4, jitter=(0.8, 1.2))
        retry_delay = max(post_result.retry_after, backoff_seconds)
        self.outbox.record_attempt(delivery.subject, state if error else "sent", error, retry_delay)
        if error and (state == "failed" or delivery.attempts == 1):
            logging.getLogger("reachlab").warning(
                "%s could not be notified of %s. %s %s",
                f"The webhook of {delivery.agent}" if delivery.agent else "The chat",
                delivery.subject,
                error,
                "It will be retried." if state == "pending" else "It will not be retried.",
            )
