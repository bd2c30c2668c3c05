"""Detect tickets that were decided in another process, or that have expired."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from reachlab.core.errors import ReachlabError, StoreError
from reachlab.core.poller import Poller
from reachlab.core.result import Result
from reachlab.gateway.registry import ToolRegistry
from reachlab.store.tickets import TicketStore

_RETRY_SECONDS = 1
_CLOSE_TIMEOUT_SECONDS = 30

Listener = Callable[[Result], None]


class TicketWatcher:
    """Polls on a thread, and only while there is a live ticket or a listener."""

    def __init__(
        self, tickets: TicketStore, registry: ToolRegistry, resolve_ticket: Callable[[str], Result]
    ) -> None:
        self._tickets = tickets
        self._registry = registry
        self._resolve_ticket = resolve_ticket
        self._lock = threading.Lock()
        self._listeners: dict[str, list[Listener]] = {}
        self._resolver_threads: dict[str, threading.Thread] = {}
        self._poller = Poller("reachlab tickets", self._poll_once)
        self._closed = threading.Event()
        registry.on_added.append(self._handle_tools_added)

    def add_decision_listener(self, ticket_id: str, callback: Listener) -> Callable[[], None]:
        """Call `callback` once, on any thread, with the final result. Return a function that unsubscribes."""
        with self._lock:
            self._listeners.setdefault(ticket_id, []).append(callback)
        self.request_poll()

        def remove_listener() -> None:
            with self._lock, suppress(KeyError, ValueError):
                self._listeners[ticket_id].remove(callback)
                if not self._listeners[ticket_id]:
                    del self._listeners[ticket_id]

        return remove_listener

    def notify_listeners(self, ticket_id: str, result: Result) -> None:
        """Remove the listeners of `ticket_id`, and call each with `result`."""
        with self._lock:
            listeners = self._listeners.pop(ticket_id, [])
        for listener in listeners:
            try:
                listener(result)
            except Exception:
                logging.getLogger("reachlab").exception("A listener on ticket %s failed.", ticket_id)

    def request_poll(self) -> None:
        """Poll at least once more, and start the thread if it is not running."""
        self._poller.request_poll()

    def close(self) -> None:
        """Stop polling, and wait for approved calls that have started."""
        self._closed.set()
        self._poller.close()
        with self._lock:
            threads = list(self._resolver_threads.values())
        for thread in threads:
            if thread is not threading.current_thread():
                thread.join(_CLOSE_TIMEOUT_SECONDS)

    def _handle_tools_added(self) -> None:
        if self._tickets.list_live_summaries():
            self.request_poll()

    def _poll_once(self) -> bool:
        """Resolve expired and decided tickets, each on a thread. Return whether to keep polling."""
        awaited_ids, live_tickets, now = (
            set(self._listeners),
            self._tickets.list_live_summaries(),
            time.time(),
        )
        loaded_hashes = {
            registered_tool.hash
            for registered_tool in self._registry.list_versions()
            if registered_tool.executor
        }
        due_ids = awaited_ids - {ticket_id for ticket_id, *_ in live_tickets}
        for ticket_id, state, content_hash, expires_at in live_tickets:
            if expires_at <= now or (
                state == "approved" and (content_hash in loaded_hashes or ticket_id in awaited_ids)
            ):
                due_ids.add(ticket_id)
        with self._lock:
            for ticket_id in () if self._closed.is_set() else due_ids - self._resolver_threads.keys():
                # Not a daemon, so that interpreter exit does not abort an approved call.
                thread = self._resolver_threads[ticket_id] = threading.Thread(
                    target=self._resolve_in_thread, args=(ticket_id,), daemon=False
                )
                thread.start()
        return bool(live_tickets or self._listeners)

    def _resolve_in_thread(self, ticket_id: str) -> None:
        try:
            if self._resolve_ticket(ticket_id).status == "pending":
                self._closed.wait(_RETRY_SECONDS)
        except StoreError:
            self._closed.wait(_RETRY_SECONDS)
        except ReachlabError as error:
            self.notify_listeners(ticket_id, Result("error", "", None, error=str(error), ticket=ticket_id))
        finally:
            with self._lock:
                del self._resolver_threads[ticket_id]
