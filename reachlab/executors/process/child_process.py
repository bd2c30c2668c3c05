"""A child process that runs a tool. Its process group is killed when it exits."""

import asyncio
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, cast

from reachlab.core.errors import ToolError
from reachlab.executors.process.output_tail import OutputTail

_PIPE_BUFFER_BYTES = 2**20
_DRAIN_TIMEOUT_SECONDS = 0.5


class ChildProcess(asyncio.SubprocessProtocol):
    """Runs as the leader of a new process group, so a terminal's Ctrl-C does not reach it."""

    def __init__(self) -> None:
        self.exit_future: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        """The exit status, set once all output is read. `wait_for_exit` shields it from cancellation."""
        self.is_alive = False
        self._stderr = OutputTail()
        self._cleanup = ExitStack()

    async def spawn_process(
        self, command: Sequence[str], directory: Path, environment: Mapping[str, str]
    ) -> None:
        """Start the process."""
        with ExitStack() as on_failure:
            options = self._build_spawn_options(on_failure)
            try:
                await asyncio.get_running_loop().subprocess_exec(
                    lambda: self, *command, cwd=directory, env=environment, **options
                )
            except OSError as error:
                raise ToolError(f"The tool's process could not start: {error}.") from None
            if sys.platform == "linux":
                _kill_group_on_pipe_close(options["pass_fds"][0], self._transport.get_pid())
            on_failure.pop_all()
            for descriptor in options.get("pass_fds", ()):
                os.close(descriptor)

    def handle_stdout(self, data: bytes) -> None:
        """Handle a chunk of standard output."""
        raise NotImplementedError

    def kill(self) -> None:
        """Kill the process and its group, without waiting."""
        if not self.is_alive:
            return
        self.is_alive = False
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                self._transport.kill()
            else:
                os.killpg(self._transport.get_pid(), signal.SIGKILL)

    async def wait_for_exit(self) -> int:
        """Wait for the process to exit, and return its exit status."""
        return await asyncio.shield(self.exit_future)

    @property
    def stderr_tail(self) -> str:
        """The end of standard error, decoded."""
        return self._stderr.decode_text()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self.stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))
        self.is_alive = True
        if sys.platform == "linux":
            import fcntl

            # An optimization: a larger pipe buffer takes large arguments in one write.
            with suppress(OSError, ValueError):
                fcntl.fcntl(self.stdin.get_extra_info("pipe"), fcntl.F_SETPIPE_SZ, _PIPE_BUFFER_BYTES)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1:
            self.handle_stdout(data)
        else:
            self._stderr.append_bytes(data)

    def process_exited(self) -> None:
        self.kill()
        # A process that left the group may keep the pipes open indefinitely.
        self._cleanup.callback(
            self.exit_future.get_loop().call_later(_DRAIN_TIMEOUT_SECONDS, self._transport.close).cancel
        )
        if self.stdin.get_write_buffer_size():
            self.stdin.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport.close()
        self._cleanup.close()
        self.exit_future.set_result(self._transport.get_returncode() or 0)

    def _build_spawn_options(self, on_failure: ExitStack) -> dict[str, Any]:
        if sys.platform == "win32":
            from subprocess import CREATE_NEW_PROCESS_GROUP

            return {"creationflags": CREATE_NEW_PROCESS_GROUP}
        child_fd, parent_fd = os.pipe()
        self._cleanup.callback(os.close, parent_fd)
        on_failure.callback(self._cleanup.close)
        on_failure.callback(os.close, child_fd)
        return {"start_new_session": True, "pass_fds": (child_fd,)}


def _kill_group_on_pipe_close(pipe_fd: int, group_id: int) -> None:
    """Make Linux kill `group_id` when the pipe's write end closes, even if this process is killed."""
    import fcntl

    with suppress(ProcessLookupError):
        fcntl.fcntl(pipe_fd, fcntl.F_SETOWN, -group_id)
        fcntl.fcntl(pipe_fd, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe_fd, fcntl.F_SETFL, os.O_ASYNC)


def get_exit_signal(status: int) -> str | None:
    """Return the name of the signal in `status`. The sandbox, like a shell, reports it as 128 + number."""
    signal_number = -status if status < 0 else status - 128
    return next((member.name for member in signal.Signals if member == signal_number), None)


def format_exit_status(status: int, stderr_tail: str) -> str:
    """Describe an exit status, followed by `stderr_tail` if that is not empty.

    >>> format_exit_status(2, "no such file")
    'exit status 2: no such file'
    """
    cause = f"signal {name}" if (name := get_exit_signal(status)) else f"exit status {status}"
    return f"{cause}: {stderr_tail}" if stderr_tail else f"{cause}."
