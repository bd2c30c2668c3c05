"""Post JSON to a URL that may itself be a secret."""

import re
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from reachlab.core.errors import InputError
from reachlab.core.retry_after import parse_retry_after

POST_TIMEOUT_SECONDS = 10
_MAX_RETRY_AFTER_SECONDS = 100_000
"""A longer `Retry-After` is ignored, so that a receiver cannot postpone a message indefinitely."""
_PLAIN_URL = re.compile(r"https?://[\w.:\[\]-]+(?:[/?][\w.~:/?@!$&'()*+,;=%\[\]-]*)?", re.ASCII)


class PostResult(NamedTuple):
    """The outcome of a POST request. No field contains the URL."""

    error: str | None
    status: int | None = None
    retry_after: float = 0
    is_unconfirmed: bool = False
    """Whether the request was sent but no response arrived, so that it may have been delivered."""


def validate_url(url: Any, label: str) -> str:
    """Return `url` stripped, or raise `InputError`. The message has `label`, never the URL."""
    try:
        if isinstance(url, str) and _PLAIN_URL.fullmatch(url := url.strip()):
            parts = urlsplit(url)
            if parts.hostname and parts.hostname.encode("idna") and parts.port != 0:
                return str(url)
    except ValueError:
        pass
    raise InputError(
        f"{label} must begin with http:// or https://, in ASCII, with no spaces, user name or password."
    )


def post_json(url: str, body: str, headers: dict[str, str]) -> PostResult:
    """Post once, without following redirects. This uses urllib, because httpx would log the URL."""
    from http.client import HTTPException
    from urllib import error, request

    opener = request.OpenerDirector()
    opener.add_handler(request.ProxyHandler())
    opener.add_handler(request.HTTPHandler())
    if url.startswith("https"):  # Loading CA certificates is slow.
        opener.add_handler(request.HTTPSHandler())
    request_headers = {"content-type": "application/json", "user-agent": "reachlab"} | headers
    try:
        with opener.open(
            request.Request(url, body.encode(), request_headers), timeout=POST_TIMEOUT_SECONDS
        ) as response:
            status, retry_header = response.status, response.headers.get("retry-after", "")
    except error.URLError as exception:
        return PostResult(
            f"The connection failed: {getattr(exception.reason, 'strerror', None) or exception.reason}."
        )
    except (OSError, HTTPException) as exception:
        return PostResult(f"No response was received ({type(exception).__name__}).", is_unconfirmed=True)
    if 200 <= status < 300:
        return PostResult(None, status)
    redirect_note = ", a redirect, which is never followed" if 300 <= status < 400 else ""
    retry_after = parse_retry_after({"retry-after": retry_header}) or 0
    if retry_after >= _MAX_RETRY_AFTER_SECONDS:
        retry_after = 0
    return PostResult(f"The response status was {status}{redirect_note}.", status, retry_after)
