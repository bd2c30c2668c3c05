"""The types of the `**options` of `Lab`'s methods.

An option that is a field of the record in `RECORD_BY_KEYWORDS` takes its default and its description from
that field. Any other option is described here, and defaults to `False` if it is a `bool`, else to `None`.
"""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

from pydantic import BaseModel

from reachlab.agent.options import RunOptions
from reachlab.core.comparison_options import ComparisonOptions
from reachlab.core.record import Record
from reachlab.core.settings import Fallback, Settings


class _TrialKeywords(TypedDict, total=False):
    refresh: bool
    top_k: int | None
    max_trials: int | None
    max_tokens: int | None
    max_cost: float | None
    alpha: float
    margin: float | None
    scorer: str | Callable[..., bool]
    progress: bool


class _MultiStepKeywords(TypedDict, total=False):
    whole_runs: bool
    """Score multi-step runs, in which each call receives a mock result."""
    results: Mapping[str, Any] | Sequence[Any] | str | PathLike[str] | None
    """The mock tool results, a file of them, or `recorded` for logged results. It implies `whole_runs`."""
    max_steps: int


class CompareKeywords(_TrialKeywords, _MultiStepKeywords, total=False):
    """The options of `compare`, except those that are also positional."""

    cluster: Any
    """A Dask client or scheduler address that runs the trials."""


class _SamplingKeywords(TypedDict, total=False):
    orders: int
    repeats: int
    stop_early: bool


class StudyKeywords(_SamplingKeywords, _TrialKeywords, total=False):
    """The options of `study`, `workbench`, `explore`, `confirm`, `improve` and `ablate`."""


class EstimateKeywords(StudyKeywords, _MultiStepKeywords, total=False):
    """The options of `estimate`."""


class RunKeywords(TypedDict, total=False):
    """The options of `run`."""

    max_steps: int
    temperature: float
    system: str | None
    examples: Sequence[Any] | str | PathLike[str]
    plan: bool
    top_k: int | None


class ToolKeywords(TypedDict, total=False):
    """The options of `tool`: the fields of a `Tool`, and its settings."""

    name: str | None
    """The tool's name. Default: the function's name."""
    description: str | None
    """The description that the model receives. Default: the function's docstring."""
    input_schema: Mapping[str, Any] | type[BaseModel] | None
    """A JSON Schema or a pydantic model for the arguments. Default: derived from the type hints."""
    output_schema: Mapping[str, Any] | None
    """A JSON Schema for the result."""
    annotations: Mapping[str, Any] | None
    """MCP's hints. They never grant a permission."""
    version: str | int | None
    """The tool's version. Registering a name and version again replaces that tool."""
    examples: Sequence[str] | str | None
    """Example requests for which this tool should be selected."""
    executor: Mapping[str, Any] | None
    """`kind`, and that executor's own options. With `name` and `executor`, no function is needed."""

    read_only: bool
    idempotent: bool | None
    approval: bool | str | None
    approval_seconds: float | None
    rules: Sequence[str] | str
    confine: Mapping[str, str | PathLike[str]]
    timeout: float | None
    task: bool
    retries: int | None
    backoff: float
    breaker_failures: int
    breaker_seconds: float
    fallback: Fallback | Mapping[str, Any] | str | None
    rate_limit: str | None
    concurrency: int | None
    vendor: str | None
    smoke_test: Mapping[str, Any] | None
    isolation: Literal["none", "process", "sandbox"] | None
    high_risk: bool
    memory_mb: int | None
    cpu_seconds: float | None
    network: bool
    folders: Mapping[str, Literal["read", "write"]]
    env: Sequence[str]


class LoadKeywords(TypedDict, total=False):
    """The options of `load`, which apply to services and framework objects. `None` counts as omitted."""

    prefix: str | None
    """A prefix for the name of each of the service's tools."""
    only: Sequence[str] | str | None
    """The names or glob patterns of the service's tools to load."""
    settings: Settings | Mapping[str, Any] | None
    """Settings for each of the service's tools, such as `{"timeout": 5}`."""
    headers: Mapping[str, str] | None
    """OpenAPI and MCP: headers to send with each request."""
    base_url: str | None
    """OpenAPI: the URL that replaces the document's first server."""
    credentials: Mapping[str, str] | str | None
    """OpenAPI: for each security scheme, the environment variable that contains its credential."""
    query: Mapping[str, str] | None
    """OpenAPI: query parameters to send with each request."""
    slashes: Literal["refuse", "encode", "keep"] | None
    """OpenAPI: how to treat a slash in a path parameter."""
    redirects: Literal["same_origin", "anywhere"] | None
    """OpenAPI: which redirects to follow."""
    trusted: bool | Sequence[str] | str | None
    """MCP: the servers whose `readOnlyHint` and `idempotentHint` apply, or `True` for all."""
    args: Sequence[str] | None
    """MCP: the arguments of the server's command."""
    env: Mapping[str, str] | None
    """MCP: environment variables for the server's process."""
    cwd: str | None
    """MCP: the working directory of the server's process."""
    endpoints: Sequence[str] | str | None
    """gRPC: one or more `host:port` addresses."""
    proto: str | None
    """gRPC: the `.proto` file to use instead of server reflection."""
    include: Sequence[str] | str | None
    """gRPC: additional directories to search for the `.proto` file's imports."""
    tls: bool | str | None
    """gRPC: whether to use TLS, or the path of a CA certificate."""
    metadata: Mapping[str, str] | None
    """gRPC: metadata to send with each call."""


RECORD_BY_KEYWORDS: dict[type, type[Record]] = {
    CompareKeywords: ComparisonOptions,
    EstimateKeywords: ComparisonOptions,
    StudyKeywords: ComparisonOptions,
    RunKeywords: RunOptions,
    ToolKeywords: Settings,
}
