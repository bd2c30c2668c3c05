"""An in-memory to-do server with verbose docstrings. The pull request notebook shortens them."""

from datetime import date
from itertools import count
from typing import Any

_tasks: dict[int, dict[str, Any]] = {}
_task_ids = count(1)


def add_task(title: str) -> dict[str, Any]:
    """Add a new task to the user's to-do list. Use this tool whenever the user wants to remember or
    plan something that is not on the list yet. The new task is open, and has no due date.

    Args:
        title: The title of the new task, as it should appear on the to-do list.
    """
    task_id = next(_task_ids)
    _tasks[task_id] = {"task_id": task_id, "title": title, "done": False, "due_date": None}
    return _tasks[task_id]


def list_tasks() -> list[dict[str, Any]]:
    """List all the tasks on the user's to-do list. Use this tool whenever the user wants to see what
    they have to do. The result has the number, title, status and due date of every task.
    """
    return list(_tasks.values())


def complete_task(task_id: int) -> None:
    """Mark an existing task as done. Use this tool whenever the user says that they have finished a
    task. The task stays on the to-do list, and can be reopened later.

    Args:
        task_id: The number of the task to complete, as shown on the to-do list.
    """
    _tasks[task_id]["done"] = True


def reopen_task(task_id: int) -> None:
    """Mark a completed task as not done. Use this tool whenever the user says that a task needs more
    work, or was completed by mistake. The task keeps its title and due date.

    Args:
        task_id: The number of the task to reopen, as shown on the to-do list.
    """
    _tasks[task_id]["done"] = False


def set_due_date(task_id: int, due_date: date) -> None:
    """Set or change the due date of an existing task. Use this tool whenever the user wants to
    schedule or postpone a task, or gives it a deadline. An earlier due date is replaced.

    Args:
        task_id: The number of the task to schedule, as shown on the to-do list.
        due_date: The date by which the task should be done.
    """
    _tasks[task_id]["due_date"] = due_date


def delete_task(task_id: int) -> None:
    """Permanently delete a task from the user's to-do list. Use this tool whenever the user no longer
    needs a task, or created it by mistake. A deleted task cannot be restored.

    Args:
        task_id: The number of the task to delete, as shown on the to-do list.
    """
    del _tasks[task_id]


TOOLS = [add_task, list_tasks, complete_task, reopen_task, set_due_date, delete_task]
