"""Read and write the JSON bodies of HTTP messages."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json, to_json
from starlette.types import Send

RawHeaders = Sequence[tuple[bytes, bytes]]


class HttpError(Exception):
    """Ends a request with an HTTP `status` and an error `message`."""

    def __init__(self, status: int, message: str, headers: RawHeaders = ()) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers

    async def send_response(self, send: Send) -> None:
        """Send this error as a JSON response."""
        await send_json(send, self.status, {"error": str(self)}, self.headers)


def parse_json_body(body: bytes) -> Any:
    """Parse `body` as JSON. Nesting is limited to 200 levels, and large integers stay exact."""
    try:
        return from_json(body, allow_inf_nan=False)
    except ValueError as error:
        cause = str(error).replace("recursion limit exceeded", "it is nested too deep")
        raise HttpError(400, f"The body cannot be read as JSON: {cause}.") from None


async def send_json(send: Send, status: int, value: Any, headers: RawHeaders = ()) -> None:
    """Send `value` as a JSON response."""
    body = to_json(value)
    all_headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body)), *headers]
    await send({"type": "http.response.start", "status": status, "headers": all_headers})
    await send({"type": "http.response.body", "body": body})
