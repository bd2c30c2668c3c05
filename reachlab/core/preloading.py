"""Import heavy libraries off the main thread, where no interrupt can reach them."""

import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import cache, wraps
from importlib import import_module
from typing import Any

from reachlab.core.interrupts import wait_for_future


def preload_modules[C: type](*modules: str, methods: Iterable[str]) -> Callable[[C], C]:
    """Have a class's `methods` import `modules` on another thread first, so that an interrupt need not wait.

    The import continues after an interrupt. Any other import defers the interrupt until it has finished.
    """

    def add_preload(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call_after_import(*args: Any, **kwargs: Any) -> Any:
            if threading.current_thread() is threading.main_thread():
                for module in modules:
                    if not (import_future := _start_import(module)).done():
                        wait_for_future(import_future)
            return method(*args, **kwargs)

        return call_after_import

    def decorate_class(cls: C) -> C:
        for name in methods:
            setattr(cls, name, add_preload(getattr(cls, name)))
        return cls

    return decorate_class


@cache
def _start_import(module: str) -> Future[None]:
    import_future: Future[None] = Future()

    def run_import() -> None:
        try:
            import_module(module)
        except Exception as error:  # The method's own import reports it.
            import_future.set_exception(error)
        else:
            import_future.set_result(None)

    if module in sys.modules:
        import_future.set_result(None)
    else:  # Not a daemon: the interpreter must not shut down under an extension that is initializing.
        threading.Thread(target=run_import, name=f"reachlab import {module}").start()
    return import_future
