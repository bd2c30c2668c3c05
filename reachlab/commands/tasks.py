"""Commands for tasks, webhooks and chat notifications."""

from typing import Any

from reachlab.commands.command import Command, CommandContext
from reachlab.commands.tool_arguments import add_tool_arguments
from reachlab.core.errors import InputError


def add_wait_options(command: Command) -> Command:
    """Wrap a command that returns a `TaskHandle`, so that it can wait for the task."""

    def handle_command(
        context: CommandContext, wait: bool = False, timeout: float | None = None, **options: Any
    ) -> object:
        """
        Args:
            wait: Wait until the task ends.
            timeout: Wait, but no longer than this.
        """
        task = command.execute(context, **options)
        if wait or timeout is not None:
            task.wait(timeout)
        if task.status in ("FAILED", "CANCELLED"):
            context.failure_message = f"The task's status is {task.status}."
        return task

    return command.wrap(handle_command, {"timeout": "--timeout SECONDS"})


def _handle_task(context: CommandContext, task: Any, cancel: bool = False, **options: Any) -> object:
    """Show a task, wait for it, or cancel it.

    Args:
        cancel: Cancel the task, in whichever process it runs.
    """
    if cancel:
        return context.lab.task(task, options.get("agent")).cancel()
    return _SHOW_TASK.execute(context, task=task, **options)


def _validate_url(url: Any, stop: bool) -> None:
    if (url not in (None, "")) == stop:
        raise InputError("specify either a URL or --stop.")


def _handle_webhook(context: CommandContext, agent: str, url: Any = None, stop: bool = False) -> str:
    """
    Args:
        url: The webhook's URL.
        stop: Remove the webhook.
    """
    _validate_url(url, stop)
    return context.lab.webhook(agent, url) or f"Removed the webhook of {agent}."


def _handle_notify(
    context: CommandContext, server: Any, url: Any = None, stop: bool = False, **options: Any
) -> str:
    """
    Args:
        url: The chat webhook's URL.
        stop: Stop the posts, and invalidate every link.
    """
    _validate_url(url, stop)
    if text := context.cell_text:
        options.setdefault("template", context.variables.get(text, text))
    context.lab.notify(url, server, **options)
    if stop:
        return "Tickets are no longer posted, and every link is invalid."
    return "Each new ticket will be posted."


SUBMIT = Command("submit", help="Start a call as a background task.")
_SHOW_TASK = add_wait_options(Command("task", {"task": "TASK"}))
COMMANDS = [
    add_wait_options(add_tool_arguments(SUBMIT)),
    _SHOW_TASK.wrap(_handle_task),
    Command("tasks", help="List the latest tasks."),
    Command("webhook", {"agent": "AGENT", "url": "[URL]"}, _handle_webhook),
    Command("notify", {"url": "[URL]", "server": "--server URL"}, _handle_notify, accepts_cell=True),
    Command("deliveries", help="List the latest webhooks and chat posts."),
]
