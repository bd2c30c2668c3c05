"""The kernel side of the pipes to one worker. All data from a worker is untrusted."""

import asyncio
import json
import os
import pickle
import select
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from reachlab.core.background_loop import run_blocking
from reachlab.core.errors import ToolError, TransientError
from reachlab.core.interrupts import raise_pending_interrupt
from reachlab.executors.errors import MAX_RESULT_BYTES, build_size_limit_error
from reachlab.executors.process.child_process import ChildProcess, format_exit_status, get_exit_signal
from reachlab.executors.process.resource_limits import ResourceLimits
from reachlab.executors.process.worker_main import (
    ERROR_TYPES,
    EXIT_OUT_OF_MEMORY,
    EXIT_RESULT_TOO_LARGE,
    HEADER,
    MessageTag,
)

SUPPORTS_BLOCKING_CALLS = hasattr(select, "poll")
_TAGS = frozenset(MessageTag)
_READ_CHUNK_BYTES = 2**16
_MAX_POLL_SECONDS = 0.05


class _ReplyParser:
    """Parses a worker's messages for one request, and passes streamed chunks to `emit`."""

    def __init__(self, emit: Callable[[Any], None] | None, allow_pickle: bool) -> None:
        self._emit = emit
        self._allow_pickle = allow_pickle
        self._buffer = bytearray()
        self._streamed_bytes = 0

    def feed_data(self, data: bytes) -> bool:
        """Parse `data`, and return whether the reply is complete. After an error, discard the worker."""
        buffer = self._buffer
        buffer += data
        while len(buffer) >= HEADER.size:
            tag, length = HEADER.unpack_from(buffer)
            # Unpickling runs code, so a pickle from a sandboxed worker would be a sandbox escape.
            if tag not in _TAGS or (tag == MessageTag.PICKLE and not self._allow_pickle):
                raise ToolError("The tool's worker sent an invalid message.")
            if length + (self._streamed_bytes if tag == MessageTag.CHUNK else 0) > MAX_RESULT_BYTES:
                raise build_size_limit_error()
            if len(buffer) < (end := HEADER.size + length):
                break
            self._tag, self._body = tag, buffer[HEADER.size : end]
            del buffer[:end]
            if tag != MessageTag.CHUNK:
                return True
            self._streamed_bytes += length
            if self._emit:
                self._emit(self.decode_message())
        return False

    def decode_message(self) -> Any:
        """Return the value in the last message, or raise the error that it encodes."""
        try:
            value = (
                pickle.loads(self._body)
                if self._tag == MessageTag.PICKLE
                else json.loads(self._body.decode())
            )
            if self._tag not in ERROR_TYPES:
                return value
            tool_error = ERROR_TYPES[self._tag](str(value[0]))
            if isinstance(tool_error, TransientError) and value[1] is not None:
                tool_error.retry_after = max(0.0, float(value[1]))
        except Exception as error:
            raise ToolError(f"The tool's result could not be read: {error}") from None
        raise tool_error


class WorkerProcess(ChildProcess):
    """Serves one request at a time, and is killed if its caller is cancelled or times out.

    The background loop reads the worker's stdout only during `send_request`, so that `send_request_blocking`
    can read the pipe directly.
    """

    def __init__(self, limits: ResourceLimits, allow_pickle: bool) -> None:
        super().__init__()
        self._limits = limits
        self._allow_pickle = allow_pickle
        self._pending_request: tuple[_ReplyParser, asyncio.Future[None]] | None = None

    async def send_request(self, request: bytes, emit: Callable[[Any], None] | None = None) -> Any:
        """Send `request`, and return the worker's result or raise its error."""
        if not self.is_alive:
            raise self._build_exit_error(await self.wait_for_exit())
        self._pending_request = parser, reply_future = (
            _ReplyParser(emit, self._allow_pickle),
            self.exit_future.get_loop().create_future(),
        )
        self._stdout.resume_reading()
        self.stdin.write(request)
        try:
            await reply_future
        except BaseException:
            self.kill()
            raise
        finally:
            self._pending_request = None
            if self.is_alive:
                self._stdout.pause_reading()
        return parser.decode_message()

    def send_request_blocking(
        self, request: bytes, emit: Callable[[Any], None] | None, timeout_seconds: float
    ) -> Any:
        """Run `send_request` synchronously on the calling thread, which saves two thread switches."""
        parser, deadline = _ReplyParser(emit, self._allow_pickle), time.monotonic() + timeout_seconds
        try:
            # The next read detects that the worker has exited.
            with suppress(BrokenPipeError):
                self._write_blocking(request, deadline)
            while not parser.feed_data(self._read_blocking(deadline)):
                pass
        except BaseException:
            self.kill()
            raise
        return parser.decode_message()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._stdout = cast(asyncio.ReadTransport, self._transport.get_pipe_transport(1))
        if SUPPORTS_BLOCKING_CALLS:
            # Duplicate the descriptors: the loop closes its own on process exit, even if a thread is using
            # them.
            self._stdin_fd, self._stdout_fd = (
                os.dup(pipe.get_extra_info("pipe").fileno()) for pipe in (self.stdin, self._stdout)
            )
            for descriptor in (self._stdin_fd, self._stdout_fd):
                weakref.finalize(self, os.close, descriptor)

    def handle_stdout(self, data: bytes) -> None:
        if self._pending_request and not self._pending_request[1].done():
            parser, reply_future = self._pending_request
            try:
                if parser.feed_data(data):
                    reply_future.set_result(None)
            except Exception as error:
                reply_future.set_exception(error)

    def process_exited(self) -> None:
        super().process_exited()
        if not self._pending_request:
            self._stdout.close()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._pending_request and not self._pending_request[1].done():
            self._pending_request[1].set_exception(self._build_exit_error(self.exit_future.result()))

    def _write_blocking(self, data: bytes, deadline: float) -> None:
        remaining = memoryview(data)
        while remaining:
            try:
                remaining = remaining[os.write(self._stdin_fd, remaining) :]
            except BlockingIOError:
                if not self._wait_until_ready(self._stdin_fd, select.POLLOUT, deadline):
                    return

    def _read_blocking(self, deadline: float) -> bytes:
        if self._wait_until_ready(self._stdout_fd, select.POLLIN, deadline) and (
            data := os.read(self._stdout_fd, _READ_CHUNK_BYTES)
        ):
            return data
        raise self._build_exit_error(
            run_blocking(asyncio.wait_for(self.wait_for_exit(), max(deadline - time.monotonic(), 0)))
        )

    def _wait_until_ready(self, descriptor: int, event: int, deadline: float) -> bool:
        """Return whether `descriptor` became ready before the worker exited. Raise at `deadline`."""
        poll = select.poll()
        poll.register(descriptor, event)
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            if poll.poll(min(remaining_seconds, _MAX_POLL_SECONDS) * 1000):
                return True
            raise_pending_interrupt()
            if self.exit_future.done():  # A process that left the group holds the pipe open.
                return False
        raise TimeoutError

    def _build_exit_error(self, status: int) -> Exception:
        if status == EXIT_OUT_OF_MEMORY:
            return self._limits.build_memory_error()
        if status == EXIT_RESULT_TOO_LARGE:
            return build_size_limit_error()
        if self._limits.cpu_seconds and get_exit_signal(status) == "SIGPROF":
            return self._limits.build_cpu_time_error()
        message = f"The tool's worker crashed with {format_exit_status(status, self.stderr_tail)}"
        # When an allocation fails, a native library usually prints a message and aborts.
        is_out_of_memory = self._limits.memory_mb and "memory" in self.stderr_tail.lower().rpartition("\n")[2]
        # Some libraries do not check for a failed allocation.
        if self._limits.memory_mb and get_exit_signal(status) == "SIGSEGV":
            message += f" If it needs over {self._limits.memory_mb} MB, raise memory_mb."
        return ToolError(f"{self._limits.build_memory_error()} {message}" if is_out_of_memory else message)
