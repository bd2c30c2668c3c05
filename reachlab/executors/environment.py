"""Expand `${NAME}` from the environment, and record which values are credentials."""

import os
import re
from typing import Any

from reachlab.core.credentials import MIN_INFERRED_SECRET_LENGTH, find_credentials, is_credential_name
from reachlab.core.errors import MissingDependencyError
from reachlab.core.redaction import MIN_SECRET_LENGTH, redact_secrets

VARIABLE_PATTERN = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")
"""`${NAME}` or `${NAME:-default}`. Editors' MCP files write `${env:NAME}`."""


class Environment:
    """Reads variables at call time, so a key can be set or changed after its tool is loaded."""

    def __init__(self) -> None:
        self.secrets: list[str] = []

    def expand_variables(self, text: str, name: str = "", *, is_secret: bool = False) -> str:
        """Return `text` with its variables expanded, and record the credentials among them.

        A value is a credential if its variable has a credential name, or if `is_secret` is set and the value
        is long enough. The whole text is one if `name` is a credential name.
        """

        def resolve_variable(match: re.Match[str]) -> str:
            if value := os.environ.get(match[1], "").strip():
                if is_credential_name(match[1]) or (is_secret and len(value) >= MIN_INFERRED_SECRET_LENGTH):
                    self.add_secret(value)
                return value
            if match[2] is None:
                raise MissingDependencyError(
                    f"The environment variable {match[1]} is not set. Set it, and retry."
                )
            return match[2]

        expanded = VARIABLE_PATTERN.sub(resolve_variable, text) if "$" in text else text
        self.detect_secrets(expanded, name)
        return expanded

    def detect_secrets(self, text: str, name: str = "") -> None:
        """Record `text` if `name` is a credential name, and any password or key in a URL in `text`."""
        for secret in find_credentials(text, name):
            self.add_secret(secret)

    def unwrap_secrets(self, value: Any) -> Any:
        """Return `value` with each pydantic `SecretStr` unwrapped, and record those as credentials."""
        if hasattr(value, "get_secret_value"):
            self.add_secret(text := value.get_secret_value())
            return text
        if isinstance(value, dict):
            return {key: self.unwrap_secrets(item) for key, item in value.items()}
        return [self.unwrap_secrets(item) for item in value] if isinstance(value, list | tuple) else value

    def add_secret(self, secret: str) -> None:
        """Record `secret` as a credential, unless it is shorter than `MIN_SECRET_LENGTH`."""
        if len(secret) >= MIN_SECRET_LENGTH and secret not in self.secrets:
            self.secrets.append(secret)

    def redact_secrets(self, text: str) -> str:
        """Redact credentials from an error message that bypasses the gateway, or is truncated before it."""
        return redact_secrets(text, self.secrets)
