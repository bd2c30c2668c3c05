"""Memory and CPU time limits for a tool's process."""

import sys
import warnings
from dataclasses import dataclass
from importlib.util import find_spec
from math import ceil
from typing import Self

from reachlab.core.errors import ToolError
from reachlab.core.tool import Tool

DEFAULT_MEMORY_MB = 1024
# Numeric libraries reserve memory for one thread per core, which can exhaust `memory_mb` on large hosts.
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@dataclass(frozen=True)
class ResourceLimits:
    """The limits of one process. `None` means unlimited."""

    memory_mb: int | None
    cpu_seconds: float | None

    @classmethod
    def from_tool(cls, tool: Tool, *, limit_memory: bool = True) -> Self:
        """Return the limits that this platform can enforce. Warn about a configured limit that it cannot."""
        settings = tool.settings
        has_rlimits = find_spec("resource") is not None
        limits = cls(
            (settings.memory_mb or DEFAULT_MEMORY_MB)
            if limit_memory and has_rlimits and sys.platform == "linux"
            else None,
            settings.cpu_seconds if has_rlimits else None,
        )
        for name in ("memory_mb", "cpu_seconds") if limit_memory else ("cpu_seconds",):
            if getattr(settings, name) and not getattr(limits, name):
                warnings.warn(
                    f"tool {tool.name!r}: this system cannot enforce {name}. The timeout still applies.",
                    stacklevel=2,
                )
        return limits

    def wrap_command(self, command: list[str]) -> list[str]:
        """Return a command that sets the limits and then execs `command`, which the shell never parses."""
        ulimit_commands = []
        if self.memory_mb:
            ulimit_commands.append(f"ulimit -d {self.memory_mb * 1024}")
        if self.cpu_seconds:
            # The soft limit sends SIGXCPU, which identifies the cause. The hard limit sends SIGKILL.
            ulimit_commands += [
                f"ulimit -S -t {ceil(self.cpu_seconds)}",
                f"ulimit -H -t {ceil(self.cpu_seconds) + 1}",
            ]
        if not ulimit_commands:
            return command
        # `ulimit` fails only if the current limit is already lower.
        script = f'{{ ulimit -c 0; {"; ".join(ulimit_commands)}; }} 2>/dev/null; exec "$@"'
        return ["/bin/sh", "-c", script, "sh", *command]

    def build_memory_error(self) -> ToolError:
        """Return the error for a failed memory allocation."""
        hint = f": its limit is {self.memory_mb} MB. To allow more, raise memory_mb" if self.memory_mb else ""
        return ToolError(f"The tool ran out of memory{hint}.")

    def build_cpu_time_error(self) -> TimeoutError:
        """Return the error for a call that exceeded `cpu_seconds`."""
        return TimeoutError(f"it exceeded its CPU time limit (cpu_seconds={self.cpu_seconds:g}).")
