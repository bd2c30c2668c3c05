"""Validate the telemetry settings. OpenTelemetry is imported only if spans are enabled."""

import os
from typing import TYPE_CHECKING, Any

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.gateway.redaction.secrets import Secrets

if TYPE_CHECKING:
    from reachlab.gateway.telemetry import SpanRecorder

_MODES = ("off", "on", "payloads")


def read_telemetry_mode() -> str:
    """Return `REACHLAB_TELEMETRY`: `off`, `on` or `payloads`."""
    if (mode := os.environ.get("REACHLAB_TELEMETRY") or "off") not in _MODES:
        raise InputError(f"REACHLAB_TELEMETRY: {format_unknown_name('choice', mode, _MODES)}")
    return mode


def create_span_recorder(
    secrets: Secrets, on: bool, *, provider: Any = None, payloads: bool = False
) -> SpanRecorder | None:
    """Return the recorder for the arguments of `lab.telemetry`, or `None` if `on` is false."""
    if not isinstance(on, bool):
        raise InputError(
            f"on must be True or False, not {type(on).__name__}. Pass a tracer provider as provider=..."
        )
    if not on:
        return None
    from reachlab.gateway.telemetry import SpanRecorder

    return SpanRecorder(provider, payloads, secrets.redact_text)
