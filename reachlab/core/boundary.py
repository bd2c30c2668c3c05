"""Decorators for the public entry points, which run them in an `InterruptScope`.

This module is imported before any scope exists, so it and its imports load no package, such as `asyncio`.
"""

import inspect
import threading
import types
from collections.abc import Callable, Coroutine, Generator
from functools import cached_property, wraps
from typing import Any, cast

from reachlab.core.heartbeat import get_heartbeat
from reachlab.core.interrupts import InterruptScope, create_scope

_CANCELLATION_ITERATIONS = 4
"""The iterations of the event loop in which a cancellation arrives. ipykernel needs two."""


def defer_interrupts[F: Callable[..., Any]](function: F) -> F:
    """Make a function or a coroutine function safe to interrupt. `interrupts.py` has the rules."""

    def call_in_scope(*args: Any, **kwargs: Any) -> Any:
        if (scope := create_scope()) is None:
            return function(*args, **kwargs)
        propagating_type: type = types.NoneType
        try:
            scope.install()
            return function(*args, **kwargs)
        except BaseException as error:
            propagating_type = type(error)
            raise
        finally:
            scope.close()
            if scope.error:
                scope.raise_unless_propagating(propagating_type)

    async def await_in_scope(*args: Any, **kwargs: Any) -> Any:
        if threading.current_thread() is not threading.main_thread():
            return await function(*args, **kwargs)
        return await _run_steps(function(*args, **kwargs))

    wrapper = await_in_scope if inspect.iscoroutinefunction(function) else call_in_scope
    return cast(F, wraps(function)(wrapper))


def defer_interrupts_in_methods[C: type](cls: C) -> C:
    """Apply `defer_interrupts` to the public and special methods and the properties, inherited ones too."""
    for name in dir(cls):
        if name.startswith("_") and not name.endswith("_"):
            continue
        member = inspect.getattr_static(cls, name)
        if inspect.isfunction(member) and name != "__annotate_func__":
            setattr(cls, name, defer_interrupts(member))
        elif isinstance(member, property) and member.fget:
            setattr(cls, name, member.getter(defer_interrupts(member.fget)))
        elif isinstance(member, cached_property):
            member.func = defer_interrupts(member.func)
    return cls


@types.coroutine
def _run_steps[T](coroutine: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    """Await `coroutine` with a scope around each step, so that other tasks keep the host's handler."""
    resume: Callable[[Any], Any] = coroutine.send
    argument: Any = None
    interrupted_scope: InterruptScope | None = None
    propagating_type: type = types.NoneType
    heartbeat, has_suspended = get_heartbeat(), False
    try:
        heartbeat.call_count += 1
        while True:
            scope = create_scope()
            try:
                if scope:
                    scope.install()
                awaited = resume(argument)
                while scope and scope.is_pending and not scope.is_cancellation and scope.error:
                    scope.is_pending = False
                    awaited = coroutine.throw(scope.error)
            except StopIteration as stop:
                return cast(T, stop.value)
            finally:
                if scope:
                    scope.close()
                    interrupted_scope = scope if scope.error else interrupted_scope
            try:
                has_suspended = True
                if scope and not scope.is_cancellation:
                    scope.raise_pending()
                resume, argument = coroutine.send, (yield awaited)
            except BaseException as error:
                resume, argument = coroutine.throw, error
    except BaseException as error:
        propagating_type = type(error)
        coroutine.close()  # Still suspended if the host's handler raised between two steps.
        raise
    finally:
        heartbeat.call_count -= 1
        if interrupted_scope and not interrupted_scope.is_cancellation:
            interrupted_scope.raise_unless_propagating(propagating_type)
        elif propagating_type is not GeneratorExit and (
            interrupted_scope or (not has_suspended and heartbeat.is_overdue())
        ):
            for _ in range(_CANCELLATION_ITERATIONS):
                yield
