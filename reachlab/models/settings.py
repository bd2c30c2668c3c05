"""Check the keyword arguments of `Model`."""

import re
from difflib import get_close_matches
from typing import Any

from reachlab.core.errors import InputError

_CONNECTION_SETTINGS = (
    "base_url",
    "api_key",
    "headers",
    "timeout",
    "retries",
    "concurrency",
    "client",
    "backend",
)
_SETTING_SYNONYMS = {
    **dict.fromkeys(("url", "api_base", "api_url", "endpoint", "host"), "base_url"),
    **dict.fromkeys(("key", "token", "auth_token", "openai_api_key", "anthropic_api_key"), "api_key"),
    **dict.fromkeys(
        ("default_headers", "extra_headers", "betas", "workspace_id", "user_profile_id"), "headers"
    ),
    **dict.fromkeys(("max_retries", "num_retries"), "retries"),
    **dict.fromkeys(("openai_client", "anthropic_client", "async_client"), "client"),
    "request_timeout": "timeout",
}
# The constructor parameters of the SDK clients, and of the HTTP client inside them.
_CLIENT_OPTION = re.compile(
    r"(azure|aws|vertex|webhook|websocket|ssl)_\w+|\w+_(api_key|token_provider)|api_(version|type)"
    r"|organization|project(_id)?|region|resource|profile|config|credentials|access_token|workload_identity"
    r"|data_residency|(default|extra)_query|http_(async_)?client|middleware|open_telemetry|on_retry"
    r"|on_call_finished|skip_auth|verify|cert|prox(y|ies)|trust_env|transport|follow_redirects|auth"
)


def check_option_names(options: dict[str, Any]) -> None:
    """Reject what is not a request field: it would be sent in the body, and to the wrong server."""
    for name in options:
        if _CLIENT_OPTION.fullmatch(name):
            raise InputError(
                f"{name!r} is a connection option, not a request field. Set it on an SDK client, "
                "as in Model('openai:NAME', client=AsyncAzureOpenAI(...))."
            )
        matches = get_close_matches(name.lower(), _CONNECTION_SETTINGS, n=1, cutoff=0.85)
        if suggestion := _SETTING_SYNONYMS.get(name) or next(iter(matches), None):
            raise InputError(f"Model has no setting {name!r}. Did you mean {suggestion!r}?")


def check_numbers(minimum: float, **settings: Any) -> None:
    """Raise `InputError` unless each of `settings` is `None` or a number of at least `minimum`."""
    for name, value in drop_none(**settings).items():
        if not isinstance(value, int | float) or not value >= minimum:
            raise InputError(f"{name} is {value!r}. It must be a number, {minimum} or more.")


def reject_settings(settings: dict[str, Any], allowed_names: tuple[str, ...], reason: str) -> None:
    """Raise `InputError`, with `reason`, for the first of `settings` that is not in `allowed_names`."""
    for name in settings:
        if name not in allowed_names:
            raise InputError(f"{name} {reason}")


def drop_none(**settings: Any) -> dict[str, Any]:
    """Return the `settings` that are not `None`."""
    return {name: value for name, value in settings.items() if value is not None}


def format_unstored_model(settings: dict[str, Any]) -> str | None:
    """Return the call that rebuilds a model whose stored `settings` lack its client or backend, else `None`.

    >>> format_unstored_model({"spec": "openai:m", "client": "AsyncAzureOpenAI", "api": "responses"})
    "rl.Model('openai:m', client=AsyncAzureOpenAI(...), api='responses')"
    """
    if not settings.keys() & {"client", "backend"}:
        return None
    arguments = [
        f"{name}={value}(...)" if name in ("client", "backend") else f"{name}={value!r}"
        for name, value in drop_none(**settings).items()
        if name not in ("spec", "base_url")
    ]
    spec = [repr(settings["spec"])] if "client" in settings else []
    return f"rl.Model({', '.join(spec + arguments)})"
