"""The read-only part of `Run`, from which its trace is formatted."""

from contextlib import suppress

from reachlab.agent.run_record import RunRecord
from reachlab.agent.transcript import RunStatus, Step, Transcript
from reachlab.core.case import Message
from reachlab.core.errors import StoreError
from reachlab.core.result import Result
from reachlab.gateway.approvals.service import ApprovalService
from reachlab.views.tickets import TicketView


class RunState:
    """A run's query, steps, status and tickets."""

    def __init__(self, record: RunRecord, approvals: ApprovalService) -> None:
        self.record = record
        self._approvals = approvals
        self._cached_tickets: dict[str, TicketView] = {}

    @property
    def id(self) -> str:
        """The run id, as used by `lab.resume` and in the log."""
        return self.record.id

    @property
    def conversation(self) -> str:
        """The id that all turns share. Pass it to `lab.grant(..., conversation=...)`."""
        return self.record.conversation

    @property
    def query(self) -> str:
        """The user's request, with secrets redacted."""
        return self.record.query

    @property
    def status(self) -> RunStatus:
        """`running`, `waiting`, `answered`, `max_steps`, `provider_error` or `cancelled`."""
        return self.record.transcript.status

    @property
    def has_ended(self) -> bool:
        """Whether `status` is neither `running` nor `waiting`."""
        return self.status not in ("running", "waiting")

    @property
    def error(self) -> str | None:
        """The reason that the run ended without an answer, or `None`."""
        return self.record.transcript.error

    @property
    def steps(self) -> list[Step]:
        """Each reply of the model, with its thought, calls, time and tokens."""
        return list(self.record.steps)

    @property
    def cost(self) -> float | None:
        """The US dollars that this turn's steps cost, or `None` if that of any step is unknown."""
        costs = [step.cost for step in self.steps]
        return None if None in costs else sum(filter(None, costs), 0.0)

    @property
    def calls(self) -> list[Result]:
        """The result of each call that reached the gateway, in order."""
        return [
            action.result.require_value() for step in self.steps for action in step.actions if action.result
        ]

    @property
    def tickets(self) -> list[str]:
        """The ids of the tickets that the run is waiting on."""
        return [call.ticket for call in self.calls if call.status == "pending" and call.ticket]

    @property
    def ticket(self) -> str | None:
        """The first of `tickets`."""
        return next(iter(self.tickets), None)

    def get_pending_tickets(self) -> list[TicketView]:
        """Return the current state of each ticket in `tickets`."""
        tickets = map(self._approvals.get_ticket, self.tickets)
        return [TicketView.from_ticket(ticket, self._approvals.read_outcome(ticket)) for ticket in tickets]

    def find_ticket(self, call: Result | None) -> TicketView | None:
        """Return the ticket of `call`, or `None` if it has none or the ticket has been pruned."""
        if call is None or call.ticket is None:
            return None
        with suppress(StoreError):  # A trace can be displayed after its lab has closed.
            if ticket := self._approvals.find_ticket(call.ticket):
                self._cached_tickets[ticket.id] = TicketView.from_ticket(ticket)
        return self._cached_tickets.get(call.ticket)

    def load_tickets(self) -> list[TicketView]:
        """Read and return the tickets of all calls. `find_ticket` still returns them once the lab closes."""
        results = (action.result for step in self.record.steps for action in step.actions)
        return list(filter(None, map(self.find_ticket, results)))

    def messages(self, before: int | None = None) -> list[Message]:
        """Return the redacted conversation in OpenAI's format, up to step number `before` if given."""
        messages = self.record.list_turns()[0].transcript.prefix_messages
        for turn in self.record.list_turns():
            messages = Transcript(turn.query, messages, turn.steps).build_messages(
                before if turn is self.record else None
            )
        return self.record.setup.variant.apply_system_prompt(messages)
