"""The entry point of a worker process. It has few imports, so that a worker starts quickly.

The kernel sends pickles: a `WorkerSetup`, then calls. The worker replies with a header (a tag and a length)
and a body.
"""

import os
import pickle
import signal
import struct
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from typing import Any, BinaryIO, NamedTuple, NoReturn

from reachlab.core.errors import ToolError, TransientError
from reachlab.core.jsonable import to_json
from reachlab.executors.errors import MAX_RESULT_BYTES, ArgumentError, convert_to_tool_error

HEADER = struct.Struct("<BQ")
EXIT_OUT_OF_MEMORY, EXIT_RESULT_TOO_LARGE = 86, 87
"""Exit statuses for the two failures after which a worker cannot write an error message."""

_MAX_ERROR_LENGTH = 20_000


class MessageTag(IntEnum):
    """The type of a message's body."""

    JSON = 1
    PICKLE = 2
    CHUNK = 3
    INVALID = 4
    TRANSIENT = 5
    TIMEOUT = 6
    ERROR = 7


ERROR_TYPES: dict[int, type[Exception]] = {
    MessageTag.INVALID: ArgumentError,
    MessageTag.TRANSIENT: TransientError,
    MessageTag.TIMEOUT: TimeoutError,
    MessageTag.ERROR: ToolError,
}


class Runner(ABC):
    """Executes calls in a worker."""

    @abstractmethod
    def run_call(self, request: Any, emit: Callable[[Any], None] | None) -> Any:
        """Return the result for `request`, and pass each chunk of streamed output to `emit`."""

    def prepare_next_call(self) -> None:  # noqa: B027
        """Do work between calls, after the previous reply is sent."""


class WorkerSetup(NamedTuple):
    """The first message that a new worker receives."""

    load_runner: Callable[[], Runner]
    memory_mb: int | None
    cpu_seconds: float | None
    allow_pickle: bool


class _Channel:
    """The pipes to the kernel, moved off descriptors 0 and 1 so that `print` and `input` cannot use them."""

    def __init__(self) -> None:
        self._requests: BinaryIO = os.fdopen(os.dup(0), "rb")
        self._replies: BinaryIO = os.fdopen(os.dup(1), "wb")
        self._pid = os.getpid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def read_request(self) -> Any:
        try:
            return pickle.load(self._requests)
        except EOFError, pickle.UnpicklingError:
            _exit_process_group()

    def write_message(self, tag: int, body: bytes) -> None:
        if os.getpid() != self._pid:  # The tool forked, and this is the child.
            os._exit(0)
        if len(body) > MAX_RESULT_BYTES:
            os._exit(EXIT_RESULT_TOO_LARGE)
        try:
            self._replies.write(HEADER.pack(tag, len(body)) + body)
            self._replies.flush()
        except BrokenPipeError:
            _exit_process_group()

    def emit_chunk(self, chunk: Any) -> None:
        self.write_message(MessageTag.CHUNK, to_json(chunk)[1].encode())

    def write_error(self, error: BaseException) -> None:
        if isinstance(error, MemoryError) or isinstance(error.__context__, MemoryError):
            os._exit(EXIT_OUT_OF_MEMORY)
        tool_error = convert_to_tool_error(error)
        tag = next(tag for tag, error_type in ERROR_TYPES.items() if isinstance(tool_error, error_type))
        retry_after = getattr(tool_error, "retry_after", None)
        self.write_message(tag, to_json([str(tool_error)[:_MAX_ERROR_LENGTH], retry_after])[1].encode())


def main() -> None:
    """Serve calls until the kernel closes the pipe."""
    del sys.argv[1:]
    try:
        _serve_requests(_Channel())
    except MemoryError:
        os._exit(EXIT_OUT_OF_MEMORY)


def _serve_requests(channel: _Channel) -> None:
    try:
        setup: WorkerSetup = channel.read_request()
        if setup.memory_mb:
            _limit_memory(setup.memory_mb * 2**20)
        runner = setup.load_runner()
    except BaseException as error:
        return channel.write_error(error)
    channel.write_message(MessageTag.JSON, b"null")
    while True:
        runner.prepare_next_call()
        try:
            request, is_streaming = channel.read_request()
            # SIGPROF terminates the process, even inside a C extension.
            if setup.cpu_seconds:
                signal.setitimer(signal.ITIMER_PROF, setup.cpu_seconds)
            emit = channel.emit_chunk if is_streaming else None
            channel.write_message(*_serialize_result(runner.run_call(request, emit), setup.allow_pickle))
        except BaseException as error:
            channel.write_error(error)


def _serialize_result(value: Any, allow_pickle: bool) -> tuple[int, bytes]:
    if allow_pickle:
        # Plain pickle rejects a notebook's classes. With cloudpickle they would overwrite the methods of the
        # original classes in the kernel.
        with suppress(pickle.PicklingError, TypeError, AttributeError):
            return MessageTag.PICKLE, pickle.dumps(value)
    return MessageTag.JSON, to_json(value)[1].encode()


def _limit_memory(limit_bytes: int) -> None:
    import resource

    # RLIMIT_DATA counts writable memory. RLIMIT_AS would also count libraries and reserved addresses.
    for resource_id, limit in ((resource.RLIMIT_DATA, limit_bytes), (resource.RLIMIT_CORE, 0)):
        with suppress(ValueError):  # The current limit is already lower.
            resource.setrlimit(resource_id, (limit, limit))


def _exit_process_group() -> NoReturn:
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(0)
