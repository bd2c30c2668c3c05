"""Track the runs that wait in this process for approval decisions."""

from collections.abc import Callable

from reachlab.agent.run_state import RunState
from reachlab.gateway.approvals.service import ApprovalService


class TicketSubscriptions:
    """The decision listeners of each waiting run, by run id."""

    def __init__(self, approvals: ApprovalService) -> None:
        self._approvals = approvals
        self._unsubscribers: dict[str, list[Callable[[], None]]] = {}

    def __contains__(self, run_id: str) -> bool:
        return run_id in self._unsubscribers

    def subscribe_run(self, run: RunState, on_decision: Callable[[], object]) -> None:
        """If `run` is waiting, call `on_decision` when any process decides one of its tickets."""
        self.unsubscribe_run(run.id)

        def handle_result(_: object) -> None:
            on_decision()

        if run.status == "waiting":
            self._unsubscribers[run.id] = [
                self._approvals.add_decision_listener(ticket, handle_result) for ticket in run.tickets
            ]

    def unsubscribe_run(self, run_id: str) -> None:
        """Remove the listeners of the run `run_id`."""
        for unsubscribe in self._unsubscribers.pop(run_id, ()):
            unsubscribe()

    def close(self) -> None:
        """Remove the listeners of every run."""
        for run_id in list(self._unsubscribers):
            self.unsubscribe_run(run_id)
