"""Find the headers and query parameters that can select which model answers a request."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl

from reachlab.core.credentials import is_credential_name
from reachlab.core.digest import compute_digest

# Tracing, attribution, transport and request signing.
_NON_ROUTING_NAME = re.compile(
    r"accept(-encoding)?|content-type|user-agent|(http-)?referer|x-title|traceparent|tracestate|baggage|b3"
    r"|x-b3-.*|sentry-trace|x-cloud-trace-context|x-amz-date|(.*-)?(request|correlation|trace|span)-?id"
    r"|idempotency-key|(.*-)?(sig|signature|jwt(-assertion)?)"
)
# Named like a credential, but its value selects a provider or a deployment.
_ROUTING_KEY_NAME = re.compile(r"(.*-)?(virtual|routing|route|model|deployment|shard|config)-key")


def hash_routing(headers: Mapping[str, str], query: str) -> str:
    """Hash the headers and query parameters that can route, or return "" if there are none.

    An unknown name counts as routing: a needless cache miss only costs requests, but a false hit
    can produce a wrong verdict.

    >>> hash_routing({"Authorization": "Bearer 1", "X-Request-Id": "7"}, "api-key=2")
    ''
    """
    routing_headers = {name.lower(): value.strip() for name, value in headers.items() if _can_route(name)}
    parameters = [pair for pair in parse_qsl(query, keep_blank_values=True) if _can_route(pair[0])]
    if not routing_headers and not parameters:
        return ""
    return compute_digest([sorted(routing_headers.items()), sorted(parameters, key=lambda pair: pair[0])])


def _can_route(name: str) -> bool:
    normalized = name.lower().replace("_", "-")
    if _ROUTING_KEY_NAME.fullmatch(normalized):
        return True
    return not (is_credential_name(name) or _NON_ROUTING_NAME.fullmatch(normalized))
