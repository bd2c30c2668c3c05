"""Run a program with an argument list built from a template."""

import asyncio
import json
import os
import shutil
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

from pydantic import field_validator

from reachlab.core.errors import ToolError
from reachlab.core.record import Record
from reachlab.core.tool import Tool
from reachlab.executors.base import Attempt, Executor, ExecutorDefaults
from reachlab.executors.errors import MAX_RESULT_BYTES, build_size_limit_error
from reachlab.executors.process.argv_template import ArgvTemplate
from reachlab.executors.process.child_process import ChildProcess, format_exit_status, get_exit_signal
from reachlab.executors.process.output_tail import OutputTail
from reachlab.executors.process.resource_limits import SINGLE_THREAD_ENVIRONMENT, ResourceLimits
from reachlab.executors.process.sandbox import Sandbox


class _Options(Record):
    kind: str
    command: list[Any]
    stdin: Any = ""
    output: Literal["text", "json"] = "text"
    ok_statuses: tuple[int, ...] = (0,)

    @field_validator("command", mode="before")
    @classmethod
    def _reject_string_command(cls, value: Any) -> Any:
        if isinstance(value, str):
            raise ValueError('use a list of words, such as [wc, -l, "{file}"], since no shell parses it')
        return value


class _ShellProcess(ChildProcess):
    def __init__(self, emit: Callable[[Any], None] | None) -> None:
        super().__init__()
        self.output = bytearray()
        self._emit = emit
        self._emitted_bytes = 0

    def handle_stdout(self, data: bytes) -> None:
        if len(self.output) > MAX_RESULT_BYTES:
            return
        self.output += data
        if len(self.output) > MAX_RESULT_BYTES:
            self.kill()
        # Emit complete lines, so that no character or secret is split across chunks.
        elif b"\n" in data:
            self.emit_output(self.output.rindex(b"\n") + 1)

    def emit_output(self, end_index: int) -> None:
        if self._emit and end_index > self._emitted_bytes:
            self._emit(self.output[self._emitted_bytes : end_index].decode(errors="replace"))
            self._emitted_bytes = end_index


class ShellExecutor(Executor):
    """Starts one process per call, and returns its standard output."""

    defaults = ExecutorDefaults(concurrency=8, timeout=30, retries=0)

    def __init__(self, tool: Tool, is_sandboxed: bool) -> None:
        super().__init__(tool)
        self._options = self.read_options(_Options)
        self._command = ArgvTemplate(self._options.command, tool)
        self._stdin = ArgvTemplate([self._options.stdin], tool)
        self._command.validate_command(self._stdin)
        self._directory = tool.directory.resolve()
        self._sandbox = Sandbox(tool) if is_sandboxed else None
        self._limits = ResourceLimits.from_tool(tool)
        self._processes: set[_ShellProcess] = set()

    async def run(self, attempt: Attempt) -> Any:
        """Run the program until it exits."""
        name, *arguments = self._command.build_argv(attempt.arguments)
        path = self._find_program(name)
        command = self._limits.wrap_command([str(path), *arguments])
        process = _ShellProcess(attempt.emit)
        try:
            if self._sandbox:
                await self._sandbox.launch_process(
                    process, command, [path, path.resolve()], self.lab_directory
                )
            else:
                await process.spawn_process(command, self._directory, SINGLE_THREAD_ENVIRONMENT | os.environ)
            self._processes.add(process)
            process.exit_future.add_done_callback(lambda _: self._processes.discard(process))
            process.stdin.write(self._stdin.render_text(attempt.arguments).encode())
            process.stdin.write_eof()
            return self._parse_result(name, process, await process.wait_for_exit())
        finally:
            process.kill()

    async def close(self) -> None:
        """Kill the programs that are running."""
        for process in self._processes:
            process.kill()
        await asyncio.gather(*(process.wait_for_exit() for process in self._processes))

    def compute_code_hash(self) -> str:
        """Return the SHA-256 of the program if it is a file under the spec's directory."""
        script = self._directory / self._command.words[0]
        is_local_script = script.is_relative_to(self._directory) and os.path.isfile(script)
        return sha256(script.read_bytes()).hexdigest() if is_local_script else ""

    def _find_program(self, name: str) -> Path:
        is_path = bool(os.path.dirname(name))
        if path := shutil.which(self._directory / os.path.expanduser(name) if is_path else name):
            return Path(os.path.abspath(path))
        reason = f"is not an executable file in {self._directory}" if is_path else "is not on the PATH"
        raise ToolError(f"The program {name!r} {reason}.")

    def _parse_result(self, name: str, process: _ShellProcess, status: int) -> Any:
        if len(process.output) > MAX_RESULT_BYTES:
            raise build_size_limit_error()
        process.emit_output(len(process.output))
        if self._limits.cpu_seconds and get_exit_signal(status) == "SIGXCPU":
            raise self._limits.build_cpu_time_error()
        # bubblewrap's own failures exit with status 1, which some programs use for "no match".
        if status not in self._options.ok_statuses or (status and process.stderr_tail.startswith("bwrap: ")):
            output_tail = process.stderr_tail or OutputTail(process.output).decode_text()
            raise ToolError(f"{name} exited with {format_exit_status(status, output_tail)}")
        if self._options.output == "text":
            return process.output.decode(errors="replace")
        try:
            return json.loads(process.output)
        except (ValueError, RecursionError) as error:
            raise ToolError(f"{name} did not print JSON: {error}.") from None
