"""The REST API."""

import json
import math
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from reachlab.core.errors import InputError, StoreError
from reachlab.core.result import Result
from reachlab.server.http import openapi
from reachlab.server.http.auth_middleware import HEALTH_PATH
from reachlab.server.http.messages import HttpError, parse_json_body
from reachlab.server.mcp.content import build_tool_definition
from reachlab.server.service import CallService, NotFoundError
from reachlab.server.task_service import TaskService
from reachlab.store.tasks import Task


class RestApi:
    """The REST routes. None of them decides a ticket or changes the policy."""

    def __init__(self, service: CallService, tasks: TaskService) -> None:
        self._service = service
        self._tasks = tasks
        self.routes = [
            Route(HEALTH_PATH, _get_health),
            Route("/openapi.json", self._get_openapi_document),
            Route("/v1/tools", self._list_tools),
            Route("/v1/tools/{name:path}", self._call_tool, methods=["POST"]),
            Route("/v1/tickets/{ticket}", self._get_ticket),
            Route("/v1/tasks", self._list_tasks),
            Route("/v1/tasks", self._submit_task, methods=["POST"]),
            Route("/v1/tasks/{task}", self._get_task),
            Route("/v1/tasks/{task}/cancel", self._cancel_task, methods=["POST"]),
        ]

    async def _get_openapi_document(self, request: Request) -> JSONResponse:
        return JSONResponse(
            openapi.build_document(self._service.visibility.list_tools(request.scope["agent"]))
        )

    async def _list_tools(self, request: Request) -> JSONResponse:
        tools = self._service.visibility.list_tools(request.scope["agent"])
        return JSONResponse({"tools": [build_tool_definition(tool) for tool in tools]})

    async def _call_tool(self, request: Request) -> JSONResponse:
        agent, name = request.scope["agent"], request.path_params["name"]
        call = self._service.build_call(
            agent, name, _parse_body(request), request.headers.get("idempotency-key")
        )
        return self._build_response(await self._service.execute_call(call, _parse_wait_seconds(request)))

    async def _get_ticket(self, request: Request) -> JSONResponse:
        agent, ticket = request.scope["agent"], request.path_params["ticket"]
        return self._build_response(
            await self._service.get_ticket_outcome(agent, ticket, _parse_wait_seconds(request))
        )

    async def _list_tasks(self, request: Request) -> JSONResponse:
        tasks = self._tasks.list_recent(request.scope["agent"])
        return JSONResponse({"tasks": [self._tasks.serialize_task(task) for task in tasks]})

    async def _submit_task(self, request: Request) -> JSONResponse:
        agent, timeout = request.scope["agent"], _parse_wait_seconds(request)
        submission = openapi.Submission.parse_fields(_parse_body(request), "the body")
        call = self._service.build_call(
            agent, submission.tool, submission.arguments, request.headers.get("idempotency-key")
        )
        task = await self._tasks.wait_for_task(agent, self._tasks.submit_task(call).id, timeout)
        return JSONResponse(self._serialize_task(task), 202, {"location": f"/v1/tasks/{task.id}"})

    async def _get_task(self, request: Request) -> JSONResponse:
        task = await self._tasks.wait_for_task(
            request.scope["agent"], request.path_params["task"], _parse_wait_seconds(request)
        )
        return JSONResponse(self._serialize_task(task))

    async def _cancel_task(self, request: Request) -> JSONResponse:
        task = self._tasks.cancel_task(request.scope["agent"], request.path_params["task"])
        return JSONResponse(self._serialize_task(task))

    def _serialize_task(self, task: Task) -> dict[str, Any]:
        result = self._serialize_result(self._tasks.get_result(task)) if task.done else None
        return self._tasks.serialize_task(task) | {"result": result}

    def _build_response(self, result: Result) -> JSONResponse:
        headers = {}
        if result.retry_after:
            headers["retry-after"] = str(math.ceil(result.retry_after))
        if result.status == "pending":
            headers["location"] = f"/v1/tickets/{result.ticket}"
        return JSONResponse(self._serialize_result(result), openapi.STATUS_CODES[result.status], headers)

    def _serialize_result(self, result: Result) -> dict[str, Any]:
        # The value comes from the redacted JSON, never from the object that the tool returned.
        overrides = {
            "value": json.loads(result.encoded or "null"),
            "tool": self._service.visibility.get_exposed_name(result.tool),
        }
        return {name: getattr(result, name) for name in openapi.Outcome.model_fields} | overrides


async def _get_health(_: Request) -> JSONResponse:
    return JSONResponse({"status": "ok"})


def _parse_body(request: Request) -> Any:
    return parse_json_body(request.scope["body"] or b"{}")


def _parse_wait_seconds(request: Request) -> float:
    try:
        if 0 <= (seconds := float(request.query_params.get("wait", 0))) <= openapi.MAX_WAIT_SECONDS:
            return seconds
    except ValueError:
        pass
    raise HttpError(400, f"wait must be a number of seconds from 0 to {openapi.MAX_WAIT_SECONDS}.")


async def _handle_exception(_: Request, error: Exception) -> JSONResponse:
    match error:
        case HttpError():
            return JSONResponse({"error": str(error)}, error.status)
        case HTTPException():
            message = f"{error.detail}. MCP is at /mcp, and /openapi.json describes the REST API."
            return JSONResponse({"error": message}, error.status_code, error.headers)
        case StoreError():
            return JSONResponse({"error": "The server cannot read or write its lab."}, 503)
    return JSONResponse({"error": str(error)}, 404 if isinstance(error, NotFoundError) else 400)


EXCEPTION_HANDLERS: dict[Any, Callable[[Request, Exception], Awaitable[JSONResponse]]] = dict.fromkeys(
    (HttpError, HTTPException, StoreError, InputError), _handle_exception
)
