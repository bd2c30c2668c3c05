"""Expose tasks as ordinary MCP tools, so that every client supports them."""

import asyncio
from typing import Any

from reachlab.core.errors import InputError
from reachlab.core.jsonable import dump_json
from reachlab.core.record import Record
from reachlab.core.result import Result
from reachlab.core.tool import Tool
from reachlab.gateway.call import Call
from reachlab.server.mcp.content import build_call_result, build_content, build_tool_definition
from reachlab.server.service import ServedCall
from reachlab.server.task_service import TaskService
from reachlab.store.tasks import Task

META_KEY = "reachlab/task"
GET_TASK_TOOL, CANCEL_TASK_TOOL = "reachlab_get_task", "reachlab_cancel_task"
_INPUT_SCHEMA = {
    "type": "object",
    "properties": {"task": {"type": "string", "description": "The task's id."}},
    "required": ["task"],
    "additionalProperties": False,
}
TASK_TOOLS = [
    {
        "name": GET_TASK_TOOL,
        "description": "Wait a while for a task that another tool started, and get its result or its state.",
        "inputSchema": _INPUT_SCHEMA,
        "annotations": {"readOnlyHint": True},
    },
    {
        "name": CANCEL_TASK_TOOL,
        "description": "Cancel a task that another tool started.",
        "inputSchema": _INPUT_SCHEMA,
    },
]


class _TaskArguments(Record):
    task: str


async def submit_task(tasks: TaskService, call: ServedCall, tool: Tool, timeout: float) -> dict[str, Any]:
    """Submit `call`. Return its result, or its task status if it takes over `timeout` seconds."""
    task = tasks.submit_task(call)
    try:
        task = await tasks.wait_for_task(call.agent, task.id, timeout)
    except asyncio.CancelledError:
        if not task.ticket:  # The client never got the task id. With a ticket, a repeat finds the task.
            tasks.cancel_task(call.agent, task.id)
        raise
    response = _build_task_response(tasks, task)
    if not task.done and "outputSchema" in build_tool_definition(tool):
        response["isError"] = True  # Clients reject a non-error result that violates `outputSchema`.
    return response


async def call_task_tool(tasks: TaskService, call: Call, timeout: float) -> dict[str, Any]:
    """Handle a call to one of `TASK_TOOLS`."""
    try:
        task_id = _TaskArguments.parse_fields(call.arguments, call.tool).task
        if call.tool == GET_TASK_TOOL:
            return _build_task_response(tasks, await tasks.wait_for_task(call.agent, task_id, timeout))
        task = tasks.cancel_task(call.agent, task_id)
    except InputError as error:  # Return a result: clients hide protocol errors from the model.
        return build_call_result(Result("invalid", call.tool, call.arguments, error=str(error)))
    return _build_status_response(tasks, task, f"Task {task.id} is {task.status}.")


def _build_task_response(tasks: TaskService, task: Task) -> dict[str, Any]:
    if task.done:
        response = build_call_result(tasks.get_result(task))
        response["_meta"][META_KEY] = tasks.serialize_task(task)
        return response
    estimate = task.estimate_seconds and f"Such a call usually takes {task.estimate_seconds:.1f} s."
    next_step = f"Do not submit it again: call {GET_TASK_TOOL} for its result."
    sentences = [f"Task {task.id} is PENDING.", task.summary, estimate, next_step]
    return _build_status_response(tasks, task, " ".join(sentence for sentence in sentences if sentence))


def _build_status_response(tasks: TaskService, task: Task, text: str) -> dict[str, Any]:
    return build_content(dump_json(text)) | {"_meta": {META_KEY: tasks.serialize_task(task)}}
