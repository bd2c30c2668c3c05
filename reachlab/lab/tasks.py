"""Submit calls as background tasks, and configure webhooks and chat notifications."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from reachlab.gateway.call import OWNER, Call
from reachlab.lab.base import LabBase
from reachlab.notifications.recipients import validate_recipient
from reachlab.store.outbox import DELIVERY_COLUMNS
from reachlab.tasks.handle import TaskHandle

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_LINK_SECONDS = 8 * 3600


class TaskMethods(LabBase):
    """Methods for tasks and notifications. Both are stored, so any process can complete them."""

    def submit(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        agent: str = OWNER,
        request_id: str | None = None,
        *,
        version: str | None = None,
        conversation: str | None = None,
    ) -> TaskHandle:
        """Start a call as a background task, and return its handle immediately.

        The gateway applies the same checks as for `call`.

        Args:
            name: The tool's name, or `NAME@VERSION`.
            arguments: The tool's arguments.
            agent: The calling agent, whose grants and rate limits apply.
            request_id: An idempotency key. Repeating it returns the first task.
            version: The tool version to call. Default: the active version.
            conversation: A conversation id whose grants also apply.

        >>> _ = lab.tool(lambda: 42, name="ponder", description="Think at length.")
        >>> task = lab.submit("ponder").wait()
        >>> task.status, task.result.value
        ('SUCCEEDED', 42)
        """
        call = Call(name, {} if arguments is None else arguments, agent, request_id, version, conversation)
        return TaskHandle(self._tasks, self._tasks.submit_task(call))

    def task(self, task: str | TaskHandle, agent: str | None = None) -> TaskHandle:
        """Return the handle of a task that any process submitted.

        Args:
            task: A task id or handle.
            agent: Require that the task belongs to this agent.
        """
        return TaskHandle(
            self._tasks, self._tasks.get_task(task.id if isinstance(task, TaskHandle) else task, agent)
        )

    def tasks(self, agent: str | None = None, limit: int = 100) -> pd.DataFrame:
        """Return the latest tasks as a data frame, newest first.

        Args:
            agent: Include only this agent's tasks.
            limit: The maximum number of rows.
        """
        from reachlab.analysis.task_frame import build_tasks_frame

        return build_tasks_frame([task.to_dict() for task in self._tasks.list_recent_tasks(agent, limit)])

    def webhook(self, agent: str, url: str | None, secret: str | None = None) -> str | None:
        """Set the URL that is notified when an agent's task ends, and return the signing secret.

        Args:
            agent: The agent whose tasks are reported.
            url: The webhook's URL. `None` removes the webhook.
            secret: The signing secret. Default: the agent's current secret, or else a new one.

        >>> lab.webhook("owner", "https://example.com/hooks")[:6]
        'whsec_'
        """
        validate_recipient(self._gateway, self._token_store, agent)
        return self._dispatcher.set_webhook(agent, url, secret)

    def notify(
        self,
        url: str | None,
        server: str | None = None,
        *,
        template: Any = None,
        link_seconds: float = DEFAULT_LINK_SECONDS,
    ) -> None:
        """Post each new ticket to a chat webhook, with a link to approve or reject it.

        Args:
            url: The chat webhook's URL. `None` stops the posts and invalidates every link.
            server: The URL at which the approver's device reaches this lab's server.
            template: The JSON body of a post, such as `{"content": "{text} {link}"}`. Default: Slack's
                format.
            link_seconds: How many seconds a link stays valid.
        """
        self._dispatcher.set_chat(url, server, template, link_seconds)

    def deliveries(self, limit: int = 100) -> pd.DataFrame:
        """Return the latest webhook and chat deliveries, with their outcomes, as a data frame.

        Args:
            limit: The maximum number of rows.
        """
        import pandas as pd

        return pd.DataFrame(self._dispatcher.outbox.list_recent(limit), columns=list(DELIVERY_COLUMNS))
