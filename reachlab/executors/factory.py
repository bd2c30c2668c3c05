"""Select and create the executor for a tool."""

from reachlab.core.errors import InputError, MissingDependencyError, format_unknown_name, require_extra
from reachlab.core.settings import Settings
from reachlab.core.tool import Tool
from reachlab.executors.base import Executor
from reachlab.executors.python.framework_function import FrameworkFunction
from reachlab.executors.python.in_process import FunctionExecutor

_KINDS = ("python", "shell", "sql", "http", "mcp", "grpc", "wasm", "dask")
_KINDS_WITH_EXTRA = ("sql", "mcp", "grpc", "wasm", "dask")
"""Each has an extra of the same name, which installs its dependencies."""
_SANDBOXABLE_KINDS = ("python", "shell")


def get_executor_kind(tool: Tool) -> str | None:
    """Return the tool's executor kind, or `None` for a tool that has no executor."""
    if tool.executor is None:
        return None if tool.function is None else "python"
    kind = str(tool.executor.get("kind", ""))
    if kind not in _KINDS:
        raise InputError(f"tool {tool.name!r}: {format_unknown_name('kind of executor', kind, _KINDS)}")
    return kind


def resolve_isolation(tool: Tool) -> str:
    """Return the isolation of a Python or shell tool: `none` (the kernel), `process` or `sandbox`."""
    settings = tool.settings
    if settings.isolation:
        return settings.isolation
    if settings.high_risk or _requires_sandbox(settings) or get_executor_kind(tool) == "shell":
        return "sandbox"
    return "process" if tool.function is None or settings.memory_mb or settings.cpu_seconds else "none"


def create_executor(tool: Tool) -> Executor | None:
    """Create the tool's executor without starting it, or return `None` if the tool has no executor."""
    if (kind := get_executor_kind(tool)) is None:
        return None
    if isinstance(tool.function, FrameworkFunction) and (context := tool.function.required_context):
        raise MissingDependencyError(
            f"{tool.name} can be evaluated but not called, since it needs {context}."
        )
    is_contained = kind == "wasm" or (kind in _SANDBOXABLE_KINDS and resolve_isolation(tool) == "sandbox")
    if tool.settings.high_risk and not is_contained:
        raise InputError(
            f"tool {tool.name!r} is high-risk, so it must be WASM, "
            'or a Python or shell tool with isolation="sandbox".'
        )
    if kind in _SANDBOXABLE_KINDS and not is_contained and _requires_sandbox(tool.settings):
        raise InputError(
            f"tool {tool.name!r}: folders, env and network are enforced only in the sandbox. "
            'Set isolation="sandbox", or remove those settings.'
        )
    if kind not in (*_SANDBOXABLE_KINDS, "wasm") and (
        setting_name := _find_unenforceable_setting(kind, tool.settings)
    ):
        raise InputError(
            f"tool {tool.name!r}: {setting_name} cannot be enforced for an executor of kind {kind!r}, "
            "which calls an external service. Remove the setting, and restrict the service itself."
        )
    if kind == "python" and resolve_isolation(tool) == "none":
        if tool.settings.memory_mb or tool.settings.cpu_seconds:
            raise InputError(
                f"tool {tool.name!r}: memory_mb and cpu_seconds cannot be enforced in the kernel's process. "
                'Set isolation="process", or remove those settings.'
            )
        return FunctionExecutor(tool)
    with require_extra(kind if kind in _KINDS_WITH_EXTRA else "all"):
        return _construct_executor(kind, tool, is_contained)


def _construct_executor(kind: str, tool: Tool, is_sandboxed: bool) -> Executor:
    """Import the executor class for `kind` on first use, and construct it."""
    match kind:
        case "python":
            from reachlab.executors.python.out_of_process import WorkerExecutor

            return WorkerExecutor(tool, is_sandboxed)
        case "shell":
            from reachlab.executors.process.shell import ShellExecutor

            return ShellExecutor(tool, is_sandboxed)
        case "sql":
            from reachlab.executors.sql.executor import SqlExecutor

            return SqlExecutor(tool)
        case "http":
            from reachlab.executors.http.executor import HttpExecutor

            return HttpExecutor(tool)
        case "mcp":
            from reachlab.executors.mcp.executor import McpExecutor

            return McpExecutor(tool)
        case "grpc":
            from reachlab.executors.grpc.executor import GrpcExecutor

            return GrpcExecutor(tool)
        case "wasm":
            from reachlab.executors.wasm.executor import WasmExecutor

            return WasmExecutor(tool)
        case "dask":
            from reachlab.executors.dask.executor import DaskExecutor

            return DaskExecutor(tool)
    raise AssertionError(f"The kind {kind!r} is in _KINDS but has no executor class.")


def _find_unenforceable_setting(kind: str, settings: Settings) -> str | None:
    """Return the name of a restriction in `settings` that an executor of `kind` cannot enforce."""
    restrictions = {
        'isolation="sandbox"': settings.isolation == "sandbox",
        "folders, env or network": _requires_sandbox(settings),
        "memory_mb or cpu_seconds": kind != "dask" and (settings.memory_mb or settings.cpu_seconds),
    }
    return next((name for name, is_set in restrictions.items() if is_set), None)


def _requires_sandbox(settings: Settings) -> bool:
    """Return whether `settings` has a restriction that only the sandbox enforces."""
    is_network_disabled = "network" in settings.model_fields_set and not settings.network
    return bool(settings.folders or settings.env or is_network_disabled)
