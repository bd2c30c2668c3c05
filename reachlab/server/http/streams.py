"""Close long-lived response streams on token revocation and server shutdown."""

import asyncio
from collections.abc import Callable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_POLL_SECONDS = 0.25


class StreamSupervisor:
    """Keeps a notification stream open only while `is_authorized(scope)` is true."""

    def __init__(self, is_authorized: Callable[[Scope], bool]) -> None:
        self._is_authorized = is_authorized

    async def run_stream(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """Run `app`, and send it `http.disconnect` once `is_authorized(scope)` is false."""
        is_response_open = False

        async def receive_while_authorized() -> Message:
            next_message = asyncio.ensure_future(receive())
            try:
                while not (await asyncio.wait([next_message], timeout=_POLL_SECONDS))[0]:
                    if not self._is_authorized(scope):
                        return {"type": "http.disconnect"}
                return next_message.result()
            finally:
                next_message.cancel()

        async def send_and_track(message: Message) -> None:
            nonlocal is_response_open
            is_response_open = message["type"] == "http.response.start" or message.get("more_body", False)
            await send(message)

        await app(scope, receive_while_authorized, send_and_track)
        if is_response_open:
            await send({"type": "http.response.body"})
