"""Redact credentials from executor options, whether or not they are registered as secrets."""

import re
from collections.abc import Callable
from typing import Any

from pydantic import SecretStr

from reachlab.core.credentials import is_credential_name
from reachlab.core.redaction import SECRET_MARKER
from reachlab.executors.environment import VARIABLE_PATTERN

_KINDS_WITHOUT_VARIABLES = ("python", "shell", "wasm", "dask")
_SCHEME = r"(?:(?:Bearer|Basic|Token) +)"
# Matches a password in a URL, or a named value in a query string, header line or command line.
_EMBEDDED_CREDENTIAL = re.compile(
    r"(?P<address>://[^/:@\s]*:)(?P<password>[^/\s]+)(?=@)"
    rf"|(?<![\w.-])(?P<name>--[\w-]++ +(?!-)|[\w.-]++(?:=|:(?!//) *)|(?={_SCHEME})){_SCHEME}?+['\"]?+"
    r"(?=(?P<value>[^\s&;'\"]{1,8192}))",
    re.IGNORECASE,
)
# Matches a placeholder for a variable or an argument, which is substituted at call time.
_REFERENCE = re.compile(r"\$\{[\w:]+\}|\{[\w.-]+\}|^[$:]\w+$")


class CredentialRedactor:
    """Replaces each distinct credential with one environment variable, shared by all tools that use it."""

    def __init__(self, add_note: Callable[[str], None]) -> None:
        self._add_note = add_note
        self._variables: dict[str, str] = {}

    def redact_executor(self, tool_name: str, executor: dict[str, Any]) -> dict[str, Any]:
        """Return a copy of the `executor` options with credentials replaced."""

        def replace_secret(secret: str, name: str) -> str:
            if executor.get("kind") in _KINDS_WITHOUT_VARIABLES:
                self._add_note(
                    f"{tool_name}: an executor credential is redacted as {SECRET_MARKER}. "
                    "Restore it before use."
                )
                return SECRET_MARKER
            if secret not in self._variables:
                # Use a prefixed name, since a conventional one may already hold another service's key.
                variable = re.sub(r"[^A-Z0-9]+", "_", f"REACHLAB_{tool_name}_{name}".upper()).strip("_")
                while variable in self._variables.values():
                    variable += "_2"
                self._variables[secret] = variable
                self._add_note(
                    f"{tool_name}: an executor credential was removed. Set {variable} to its value."
                )
            return f"${{{self._variables[secret]}}}"

        return dict(_redact_value(executor, "", replace_secret))


def _redact_value(value: Any, name: str, replace_secret: Callable[[str, str], str]) -> Any:
    if isinstance(value, SecretStr):
        text = value.get_secret_value()
        return (
            _redact_text(text, name, replace_secret)
            if VARIABLE_PATTERN.search(text)
            else replace_secret(text, name)
        )
    if isinstance(value, dict):
        prefix = "cookie " * (name == "cookies")
        return {key: _redact_value(item, f"{prefix}{key}", replace_secret) for key, item in value.items()}
    if isinstance(value, list | tuple):
        flags = [name, *(item if re.fullmatch(r"-[\w-]+", str(item)) else name for item in value)]
        return [_redact_value(item, flag, replace_secret) for item, flag in zip(value, flags, strict=False)]
    if isinstance(value, int) and not isinstance(value, bool) and is_credential_name(name):
        return replace_secret(str(value), name)
    # In SQL, `key=` is a comparison.
    return (
        _redact_text(value, name, replace_secret)
        if isinstance(value, str) and name not in ("query", "sql")
        else value
    )


def _redact_text(text: str, name: str, replace_secret: Callable[[str, str], str]) -> str:
    is_credential = is_credential_name(name) or name.startswith("cookie ")
    text = VARIABLE_PATTERN.sub(
        lambda match: (
            f"${{{match[1]}}}" if match[2] and (is_credential or is_credential_name(match[1])) else match[0]
        ),
        text,
    )
    if is_credential and text and not _REFERENCE.search(text):
        secret = re.sub(f"^{_SCHEME}", "", text, flags=re.IGNORECASE)
        return text.removesuffix(secret) + replace_secret(secret, name)
    segments, position = [], 0
    for match in _EMBEDDED_CREDENTIAL.finditer(text):
        group = "password" if match["address"] else "value"
        label = "password" if match["address"] else match["name"].strip("-=: ") or "token"
        if match.start() >= position and is_credential_name(label) and not _REFERENCE.search(match[group]):
            segments += [text[position : match.start(group)], replace_secret(match[group], label)]
            position = match.end(group)
    return "".join([*segments, text[position:]])
