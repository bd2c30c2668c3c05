"""A cached property whose value is unique even if threads race to create it."""

from collections.abc import Callable
from typing import Any, cast


class lazy_service[T]:
    """Like `functools.cached_property`, but concurrent first reads all return the value stored first.

    It takes no lock, so the factory may run more than once and must start nothing.
    """

    def __init__(self, factory: Callable[[Any], T]) -> None:
        self._factory = factory

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return cast(T, self)
        return cast(T, vars(instance).setdefault(self._factory.__name__, self._factory(instance)))
