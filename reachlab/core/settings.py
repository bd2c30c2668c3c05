"""How a tool is governed and run. `lab.tool` and spec files use these names."""

from pathlib import PurePath
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from reachlab.core.record import Record


class Fallback(Record):
    """The substitute for an unavailable tool: another `tool`, or a fixed `value`. A string names a tool."""

    tool: str | None = None
    value: Any = None

    @model_validator(mode="before")
    @classmethod
    def _parse_tool_name(cls, value: Any) -> Any:
        return {"tool": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _require_tool_or_value(self) -> Self:
        if not self.model_fields_set or (self.tool is not None and self.value is not None):
            raise ValueError("set exactly one of 'tool' and 'value'")
        return self


class Settings(Record):
    """A tool's settings. For a setting that is `None`, the tool's executor supplies the default."""

    read_only: bool = False
    """Whether the tool has no side effects, so that its calls need no approval."""
    idempotent: bool | None = None
    """Whether running a call twice is harmless. `None`: the value of `read_only`."""
    approval: bool | str | None = None
    """Whether calls need approval, or a CEL rule on the arguments that decides. `None`: unless read-only."""
    approval_seconds: PositiveFloat | None = None
    """How long a ticket stays open. `None`: a day."""
    rules: tuple[str, ...] = ()
    """CEL rules that the arguments must all satisfy."""
    confine: dict[str, str] = {}  # noqa: RUF012
    """For each path argument, the directory to which it is confined."""

    timeout: float | None = Field(default=None, gt=0, le=7 * 86400)
    """The time limit of each attempt, in seconds."""
    task: bool = False
    """Whether calls are long-running. A run submits them as tasks, and `timeout` defaults to an hour."""
    retries: NonNegativeInt | None = None
    """The number of retries of an idempotent tool after a timeout or a transient error."""
    backoff: PositiveFloat = 0.1
    """The maximum delay in seconds before the first retry. It doubles with each further retry."""
    breaker_failures: PositiveInt = 5
    """The number of consecutive timeouts or transient errors that opens the circuit breaker."""
    breaker_seconds: PositiveFloat = 30
    """How long the breaker stays open before it lets one call through as a probe."""
    fallback: Fallback | None = None
    """The substitute for an unavailable tool: the name of another tool, or `{"value": ...}`."""
    rate_limit: str | None = None
    """The rate limit that all agents share, such as `100/minute`."""
    concurrency: PositiveInt | None = None
    """The maximum number of simultaneous calls in this process."""
    vendor: str | None = None
    """The downstream service, whose rate limit its tools share."""
    smoke_test: dict[str, Any] | None = None
    """Arguments of a call that must succeed before the tool becomes active."""

    isolation: Literal["none", "process", "sandbox"] | None = None
    """Where a Python tool runs: in this process (`none`), in a worker `process` or in a `sandbox`."""
    high_risk: bool = False
    """Whether the tool must run in a sandbox or as WASM."""
    memory_mb: PositiveInt | None = None
    """The memory limit of an isolated tool, in megabytes."""
    cpu_seconds: PositiveFloat | None = None
    """The CPU time limit of each call to an isolated tool."""
    network: bool = False
    """Whether a sandboxed tool may access the network."""
    folders: dict[str, Literal["read", "write"]] = {}  # noqa: RUF012
    """The directories that a sandboxed or WASM tool may access, with the access mode of each."""
    env: tuple[str, ...] = ()
    """The environment variables that a sandboxed or WASM tool may read."""

    @field_validator("rules", mode="before")
    @classmethod
    def _wrap_single_rule(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str) else value

    @field_validator("confine", mode="before")
    @classmethod
    def _convert_paths_to_strings(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {
            name: str(directory) if isinstance(directory, PurePath) else directory
            for name, directory in value.items()
        }

    @property
    def is_repeatable(self) -> bool:
        """Whether a call whose outcome is unknown may be retried."""
        return self.read_only if self.idempotent is None else self.idempotent
