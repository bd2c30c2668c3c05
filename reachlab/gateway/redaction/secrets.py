"""The secret values that this process knows, and their redaction in text and JSON values."""

import os
import re
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from reachlab.core.credentials import MIN_INFERRED_SECRET_LENGTH, find_credentials, is_ordinary_word
from reachlab.core.errors import InputError
from reachlab.core.jsonable import dump_json
from reachlab.core.redaction import (
    MIN_SECRET_LENGTH,
    SECRET_MARKER,
    compile_secret_pattern,
    compute_secret_forms,
    redact_matches,
)
from reachlab.gateway.redaction.exact_results import ExactResultCache

MAX_SEARCHED_LENGTH = 8192
_MAX_RECENT_FORMS = 32


class Secrets:
    """The credentials that this process knows. A value that was added once is always redacted.

    Each update is one atomic operation on a container, so there is no lock for an interrupt to leave held.

    >>> secrets = Secrets()
    >>> secrets.add_values(["open sesame"])
    >>> secrets.redact_text("GET /?key=open%20sesame")
    'GET /?key=[secret]'
    """

    def __init__(self) -> None:
        self.exact_results = ExactResultCache()
        self.references: OrderedDict[tuple[str, str], tuple[str, str]] = OrderedDict()
        """For an agent and a reference or redacted URL, the exact text and the name of its field."""
        self.reference_key = os.urandom(32)
        self._values: set[str] = set()
        self._declared: set[str] = set()
        self._forms: tuple[int, tuple[str, ...]] = 0, ()
        """The size of `_values` when their encoded forms were last computed, and those forms."""
        self._recent_forms: deque[str] = deque(maxlen=_MAX_RECENT_FORMS)
        self._environment: dict[Any, Any] = {}

    def declare_values(self, values: Iterable[str]) -> None:
        """Add values that the user states to be secrets, as opposed to inferred ones."""
        values = tuple(values)
        if not all(isinstance(value, str) and len(value) >= MIN_SECRET_LENGTH for value in values):
            raise InputError(f"Each secret must be a string of at least {MIN_SECRET_LENGTH} characters.")
        self._declared.update(values)
        self.add_values(values)

    def list_declared(self) -> list[str]:
        """Return the values that were passed to `declare_values`."""
        return list(self._declared)

    def add_values(self, values: Iterable[str]) -> None:
        """Redact `values` from now on."""
        self._values.update(values)

    def add_recent(self, value: str) -> None:
        """Redact a credential that a tool returned, until newer ones evict it."""
        self._recent_forms.extend(set(compute_secret_forms([value])).difference(tuple(self._recent_forms)))

    def get_prompt_pattern(self, *, declared_only: bool = False) -> re.Pattern[str] | None:
        """The pattern of the secrets to redact in text that the user wrote, or `None` if there are none.

        An inferred secret that may be an ordinary word, as in POSTGRES_PASSWORD=postgres, is excluded.
        """
        self._get_known_forms()
        return _compile_prompt_pattern(
            frozenset(self._declared), frozenset(() if declared_only else self._values)
        )

    def contains_known(self, text: str) -> bool:
        """Whether text contains a declared secret, or one from the environment or an executor."""
        return any(map(text.__contains__, self._get_known_forms()))

    def redact_text(self, text: str, extra_secrets: tuple[str, ...] = ()) -> str:
        """Return `text` with known secrets and `extra_secrets` redacted."""
        redacted: str = self.redact_value(text, extra_secrets, text)
        return redacted

    def redact_value(self, value: Any, extra_secrets: tuple[str, ...] = (), text: str | None = None) -> Any:
        """Redact a JSON value. If its JSON `text` is passed and has no secret, return `value` itself."""
        forms = self._collect_forms(extra_secrets)
        if text is not None:
            if not any(map(text.__contains__, forms)):
                return value
            # A short pattern compiles quickly, and recent credentials change the full one often.
            forms = tuple(form for form in forms if form in text or dump_json(form)[1:-1] in text)
        return _redact_recursively(value, compile_secret_pattern(forms))

    def _get_known_forms(self) -> tuple[str, ...]:
        # Comparing the underlying dict takes about 1 µs; reading `os.environ` takes about 100 µs.
        environment: Any = getattr(os.environ, "_data", os.environ)
        if environment != self._environment:
            environment_copy = dict(environment)
            self.add_values(_iterate_environment_credentials(os.environ.copy()))
            self._environment = environment_copy
        value_count, forms = self._forms
        if value_count != len(self._values):
            values = tuple(self._values)
            forms = compute_secret_forms(values)
            self._forms = len(values), forms
        return forms

    def _collect_forms(self, extra_secrets: tuple[str, ...]) -> tuple[str, ...]:
        forms = self._get_known_forms()
        if self._recent_forms:
            forms += tuple(self._recent_forms)
        return forms + compute_secret_forms(extra_secrets) if extra_secrets else forms


@lru_cache(maxsize=8)
def _compile_prompt_pattern(declared: frozenset[str], inferred: frozenset[str]) -> re.Pattern[str] | None:
    values = [*declared, *(value for value in inferred if not is_ordinary_word(value))]
    forms = compute_secret_forms(values)
    return compile_secret_pattern(forms) if forms else None


def _iterate_environment_credentials(environment: dict[str, str]) -> Iterator[str]:
    for name, value in environment.items():
        for credential in find_credentials(value, name):
            if len(credential) >= MIN_INFERRED_SECRET_LENGTH and not os.path.exists(credential):
                yield credential


def _redact_recursively(value: Any, pattern: re.Pattern[str]) -> Any:
    if isinstance(value, str):
        return redact_matches(pattern, value)
    if isinstance(value, dict):
        return {
            _redact_recursively(key, pattern): _redact_recursively(item, pattern)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_redact_recursively(item, pattern) for item in value]
    return SECRET_MARKER if type(value) is int and pattern.fullmatch(str(value)) else value
