"""Build one agent's OpenAPI document. The model classes' names and fields are part of the REST API."""

from collections import defaultdict
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel, Field
from pydantic.json_schema import models_json_schema

from reachlab.core.record import Record
from reachlab.core.result import Status
from reachlab.core.schema_references import rebase_references
from reachlab.core.tool import Tool
from reachlab.store.tasks import Phase, TaskStatus

MAX_WAIT_SECONDS = 300
STATUS_CODES: dict[Status, int] = {
    "ok": 200,
    "pending": 202,
    "denied": 403,
    "rejected": 403,
    "invalid": 422,
    "limited": 429,
    "error": 502,
    "unavailable": 503,
    "timeout": 504,
}
_SCHEMA_REF_PREFIX = "#/components/schemas/"


class Outcome(BaseModel):
    """The outcome of a tool call."""

    status: Status
    tool: str
    value: Any = Field(description="The tool's return value, if the status is ok.")
    content: list[dict[str, Any]] | None = Field(
        description="The MCP content blocks that the tool sent in addition to its value."
    )
    error: str | None = Field(description="The error message, if the status is not ok.")
    field: str | None = Field(description="The argument that made the call invalid.")
    ticket: str | None = Field(description="The ticket, if the call needed approval.")
    id: int | None = Field(description="The call's id in the log.")
    handle: str | None = Field(
        description="A reference to the value, for use in the arguments of later calls."
    )
    retry_after: float | None
    replayed: bool = Field(description="Whether this is an earlier call's outcome, and nothing ran.")
    fallback: str | None
    note: str | None


class Refusal(BaseModel):
    """The reason that a request was rejected."""

    error: str


class Tools(BaseModel):
    """The agent's tools, as MCP tool definitions."""

    tools: list[dict[str, Any]]


class Submission(Record):
    """A tool call to run as a task."""

    tool: str
    arguments: dict[str, Any] = Field(default_factory=dict)


class Task(BaseModel):
    """A tool call that runs in the background. Times are Unix timestamps in seconds."""

    id: str
    status: TaskStatus
    phase: Phase
    agent: str
    tool: str
    ticket: str | None
    summary: str | None = Field(description="The cause of a failure, cancellation or wait.")
    created_at: float
    started_at: float | None
    ended_at: float | None
    estimate_seconds: float | None = Field(description="The tool's typical duration.")
    remaining_seconds: float | None
    result: Outcome | None = Field(default=None, description="Set once the task has ended. Omitted in lists.")


class Tasks(BaseModel):
    """The agent's latest tasks, newest first."""

    tasks: list[Task]


_WAIT_PARAMETER = {
    "name": "wait",
    "in": "query",
    "description": "The maximum seconds to wait while the call or task is pending.",
    "schema": {"type": "number", "minimum": 0, "maximum": MAX_WAIT_SECONDS, "default": 0},
}
_REQUEST_ID_PARAMETER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A request id. Repeating it returns the first outcome without running the tool again.",
    "schema": {"type": "string", "minLength": 1, "maxLength": 256},
}


def build_document(tools: list[Tool]) -> dict[str, Any]:
    """Build the document: one operation for each of `tools`, plus the operations common to all agents."""
    models: list[type[BaseModel]] = [Outcome, Refusal, Submission, Tasks, Tools]
    schemas = models_json_schema(
        [(model, "validation") for model in models], ref_template=_SCHEMA_REF_PREFIX + "{model}"
    )
    tools_by_schema_name = {f"Arguments{index}": tool for index, tool in enumerate(tools)}
    paths = {
        f"/v1/tools/{quote(tool.name, safe='')}": {
            "post": {
                "operationId": tool.name,
                "description": tool.description,
                "parameters": [_WAIT_PARAMETER, _REQUEST_ID_PARAMETER],
                "requestBody": {"required": True, "content": _build_json_content(name)},
                "responses": _build_outcome_responses(),
            }
        }
        for name, tool in tools_by_schema_name.items()
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "reachlab", "version": version("reachlab")},
        "servers": [{"url": "/"}],
        "security": [{"token": []}],
        "paths": paths | _build_common_paths(),
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": schemas[1]["$defs"]
            | {
                name: rebase_references(tool.input_schema, _SCHEMA_REF_PREFIX + name)
                for name, tool in tools_by_schema_name.items()
            },
        },
    }


def _build_common_paths() -> dict[str, Any]:
    health = {"summary": "Check that the server is up.", "security": []}
    task_responses = _build_responses({200: "The task."}, "Task")
    submit_operation = _build_operation(
        "Submit a call as a task.",
        _build_responses({202: "The task."}, "Task"),
        _WAIT_PARAMETER,
        _REQUEST_ID_PARAMETER,
    )
    return {
        "/v1/tasks": {
            "get": _build_operation(
                "List this agent's tasks.", _build_responses({200: "The tasks."}, "Tasks")
            ),
            "post": submit_operation
            | {"requestBody": {"required": True, "content": _build_json_content("Submission")}},
        },
        "/v1/tasks/{task}": {
            "get": _build_operation(
                "Get a task.", task_responses, _build_path_parameter("task"), _WAIT_PARAMETER
            )
        },
        "/v1/tasks/{task}/cancel": {
            "post": _build_operation("Cancel a task.", task_responses, _build_path_parameter("task"))
        },
        "/health": {"get": health | {"responses": {"200": {"description": "The server is up."}}}},
        "/v1/tools": {
            "get": _build_operation(
                "List this agent's tools.", _build_responses({200: "The tools."}, "Tools")
            )
        },
        "/v1/tickets/{ticket}": {
            "get": _build_operation(
                "Get the outcome of a call that needed approval.",
                _build_outcome_responses(),
                _build_path_parameter("ticket"),
                _WAIT_PARAMETER,
            )
        },
    }


def _build_operation(summary: str, responses: dict[str, Any], *parameters: dict[str, Any]) -> dict[str, Any]:
    return {"summary": summary, "parameters": list(parameters), "responses": responses}


def _build_path_parameter(name: str) -> dict[str, Any]:
    return {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}


def _build_outcome_responses() -> dict[str, Any]:
    statuses_by_code = defaultdict(list)
    for status, code in STATUS_CODES.items():
        statuses_by_code[code].append(status)
    return _build_responses(
        {code: f"The status is {' or '.join(statuses)}." for code, statuses in statuses_by_code.items()},
        "Outcome",
    )


def _build_responses(descriptions: dict[int, str], schema: str) -> dict[str, Any]:
    responses = {
        str(code): {"description": text, "content": _build_json_content(schema)}
        for code, text in descriptions.items()
    }
    return responses | {
        "default": {"description": "The request was refused.", "content": _build_json_content("Refusal")}
    }


def _build_json_content(schema: str) -> dict[str, Any]:
    return {"application/json": {"schema": {"$ref": _SCHEMA_REF_PREFIX + schema}}}
