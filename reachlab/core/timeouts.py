"""A timeout that costs nothing for a coroutine that never suspends."""

import asyncio
import time
import types
from collections.abc import Callable, Coroutine, Generator
from typing import Any

from reachlab.core.errors import ToolError


async def await_with_timeout[T](seconds: float, coroutine: Coroutine[Any, Any, T]) -> T:
    """Await `coroutine`, or cancel it after `seconds` and raise `TimeoutError`.

    A timer can fire only while the coroutine is suspended, so it is set at the first suspension, if any.
    """
    deadline = time.monotonic() + seconds
    try:
        try:
            yielded = coroutine.send(None)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        async with asyncio.timeout(deadline - time.monotonic()) as timeout:
            value: T = await _resume_coroutine(coroutine, yielded)
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and not task.cancelling():
            raise ToolError("The tool cancelled itself.") from None
        raise
    if timeout.expired():  # The coroutine caught its cancellation, so its value may be partial.
        raise TimeoutError
    return value


@types.coroutine
def _resume_coroutine[T](coroutine: Coroutine[Any, Any, T], yielded: Any) -> Generator[Any, Any, T]:
    """Resume a started `coroutine` whose last yield was `yielded`, as `await` would."""
    while True:
        resume: Callable[[Any], Any]
        try:
            resume, resume_value = coroutine.send, (yield yielded)
        except BaseException as error:
            resume, resume_value = coroutine.throw, error
        try:
            yielded = resume(resume_value)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
