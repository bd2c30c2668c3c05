"""One version of a tool, with its executor, validators and runtime state."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from reachlab.core.errors import InputError, MissingDependencyError
from reachlab.core.jsonable import to_json
from reachlab.core.tool import Tool
from reachlab.executors.base import Executor, ExecutorDefaults
from reachlab.executors.factory import create_executor, get_executor_kind
from reachlab.gateway.checks.path_confinement import resolve_confined_directories
from reachlab.gateway.checks.schema import SchemaValidator
from reachlab.gateway.content_hash import compute_content_hash
from reachlab.gateway.execution.circuit_breaker import CircuitBreaker
from reachlab.gateway.execution.concurrency_limiter import ConcurrencyLimiter
from reachlab.gateway.policy.model import RateLimit
from reachlab.gateway.policy.rules import check_syntax
from reachlab.gateway.redaction.credential_fields import SecretArgumentFinder

TASK_TIMEOUT_SECONDS = 3600
_DEFAULTS_WITHOUT_EXECUTOR = ExecutorDefaults(concurrency=1, timeout=30, retries=0)


@dataclass(frozen=True, slots=True)
class ToolHealth:
    """The health of one version of a tool in this process."""

    tool: str
    version: str
    serving: bool
    state: str
    """`healthy`, `degraded` (its last call failed), `down` (its breaker is not closed), `failed` (its smoke
    test), `unavailable` (a package or program is missing) or `study` (it has no executor)."""
    breaker: str
    busy: int
    queued: int
    pool_size: int
    detail: str


class RegisteredTool:
    """The constructor validates the tool's settings, so that errors are raised at registration."""

    def __init__(self, tool: Tool, lab_directory: Path | None = None) -> None:
        self.executor: Executor | None = None
        self.unavailable_reason = f"{tool.name} has no executor, so it can be studied but not called."
        self.smoke_test_error: str | None = None
        """The error message of a failed smoke test."""
        try:
            self.executor = create_executor(tool)
        except MissingDependencyError as error:
            self.unavailable_reason = str(error)
        if self.executor:
            self.executor.lab_directory = lab_directory
            if self.executor.read_only and "read_only" not in tool.settings.model_fields_set:
                tool = tool.model_copy(
                    update={"settings": tool.settings.model_copy(update={"read_only": True})}
                )
        self.tool = tool
        self.settings = settings = tool.settings
        defaults = self.executor.defaults if self.executor else _DEFAULTS_WITHOUT_EXECUTOR
        self.timeout = settings.timeout or (TASK_TIMEOUT_SECONDS if settings.task else defaults.timeout)
        retries = defaults.retries if settings.retries is None else settings.retries
        self.retries = retries if settings.is_repeatable else 0
        self.pool = ConcurrencyLimiter(self.executor.concurrency if self.executor else 1)
        self.breaker = CircuitBreaker(settings.breaker_failures, settings.breaker_seconds)
        self.last_call_failed = False
        """Set by a crash or a tool error. The arguments may be the cause, so the breaker ignores these."""
        self.active_calls: set[object] = set()
        """The calls in flight. A replaced tool's executor is closed only after they end."""
        self.confined_directories = resolve_confined_directories(tool)
        location = f"tool {tool.name!r}"
        rate = settings.rate_limit
        self.rate_limit = (
            RateLimit.parse_fields({"rate": rate, "tool": tool.name}, f"{location}: rate_limit")
            if rate
            else None
        )
        for rule in (*settings.rules, settings.approval):
            if isinstance(rule, str):
                check_syntax(rule, location)
        if settings.smoke_test is not None and settings.approval is True:
            raise InputError(
                f"{location}: smoke_test runs without approval, so it conflicts with approval=True."
            )
        self.output_validator = (
            SchemaValidator(tool, output=True) if self.executor and tool.output_schema else None
        )
        if self.output_validator and (fallback := settings.fallback) and not fallback.tool:
            value = to_json(fallback.value)[0]
            if not self.output_validator.is_valid(value):
                schema_error = self.output_validator.build_error(value, value)
                raise InputError(
                    f"{location}: its fallback value does not match its output schema. {schema_error}"
                )
        if self.executor:
            # Compute these before the code can change. A tool with no executor may have an invalid schema.
            _ = self.input_validator, self.hash

    @cached_property
    def input_validator(self) -> SchemaValidator:
        """The validator of the input schema."""
        return SchemaValidator(self.tool)

    @cached_property
    def hash(self) -> str:
        """The content hash."""
        return compute_content_hash(self.tool, self.executor)

    @cached_property
    def secret_arguments(self) -> SecretArgumentFinder:
        """Finds the arguments that must not be stored."""
        return SecretArgumentFinder(self.tool.input_schema)

    @cached_property
    def argument_defaults(self) -> dict[str, Any]:
        """The schema's default for each argument that has one."""
        parameters = self.tool.parameters.items()
        return {
            name: schema["default"]
            for name, schema in parameters
            if isinstance(schema, dict) and "default" in schema
        }

    def get_health(self, is_serving: bool) -> ToolHealth:
        """Return the health of this version."""
        breaker, pool = self.breaker, self.pool
        state, detail = "healthy", ""
        if self.smoke_test_error:
            state, detail = "failed", self.smoke_test_error
        elif self.executor is None:
            state, detail = (
                ("unavailable", self.unavailable_reason) if get_executor_kind(self.tool) else ("study", "")
            )
        elif breaker.failure_count:
            state = "degraded" if breaker.state == "closed" else "down"
            detail = f"Consecutive failed calls: {breaker.failure_count}."
        elif self.last_call_failed:
            state, detail = "degraded", "Its last call failed."
        name, version = self.tool.name, self.tool.version
        return ToolHealth(
            name,
            version,
            is_serving,
            state,
            breaker.state,
            pool.busy_count,
            pool.queued_count,
            pool.size,
            detail,
        )
