"""The approval page that a chat notification links to. The signed link is the only credential."""

import base64
from hashlib import sha256
from pathlib import Path
from urllib.parse import parse_qsl

from markupsafe import Markup
from starlette.responses import HTMLResponse, Response
from starlette.types import Receive, Scope, Send

from reachlab.core.errors import InputError, StoreError
from reachlab.core.unicode_escape import escape_invisible
from reachlab.display.html import render_fragment
from reachlab.display.text import truncate_text
from reachlab.gateway.approvals.service import ApprovalService
from reachlab.gateway.approvals.signed_links import LINK_PATH_PREFIX, LinkVerifier
from reachlab.server.http.auth_middleware import read_body
from reachlab.server.http.messages import HttpError
from reachlab.store.tickets import Ticket
from reachlab.views.tickets import TicketView

MAX_FORM_BYTES = 16 << 10
_STYLE = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
_STYLE_HASH = base64.b64encode(sha256(_STYLE.encode()).digest()).decode()
_HEADERS = {
    "content-security-policy": f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; form-action 'self'; "
    "frame-ancestors 'none'; base-uri 'none'",
    "referrer-policy": "no-referrer",
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "x-robots-tag": "noindex",
    "cache-control": "no-store",
}
_STATE_TITLES = {
    "open": "Approve this call?",
    "approved": "Approved. The call has not run yet",
    "closed": "Approved. The call is running",
    "rejected": "Rejected",
    "expired": "Expired",
    "withdrawn": "Withdrawn",
}


class ApprovalPage:
    """An ASGI app. Only POST decides a ticket, because chat services GET links to preview them."""

    def __init__(self, approvals: ApprovalService, links: LinkVerifier) -> None:
        self._approvals = approvals
        self._links = links

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._handle_request(scope, receive)
        except HttpError as error:
            response = _render_page(error.status, "Nothing was decided", str(error))
        except StoreError:
            response = _render_page(
                503, "Nothing was decided", "The server cannot read or write its lab. Try again."
            )
        await response(scope, receive, send)

    async def _handle_request(self, scope: Scope, receive: Receive) -> Response:
        token = scope["path"].removeprefix(LINK_PATH_PREFIX)
        ticket = self._resolve_ticket(token)
        if scope["method"] in ("GET", "HEAD"):
            return self._render_ticket(200, ticket)
        if scope["method"] != "POST":
            return Response(status_code=405, headers=_HEADERS | {"allow": "GET, HEAD, POST"})
        body = await read_body(receive, MAX_FORM_BYTES)
        form_fields = parse_qsl(body.decode(errors="replace"))
        decisions = [value for name, value in form_fields if name == "decision"]
        if decisions not in (["approve"], ["reject"]):
            raise HttpError(400, "Open the link, and press Approve or Reject.")
        ticket = self._resolve_ticket(token)
        if ticket.state != "open":
            return self._render_ticket(409, ticket, "This ticket is no longer open. Nothing changed.")
        form = {name: escape_invisible(truncate_text(value, 500)) for name, value in form_fields}
        decided_by = f"{truncate_text(form.get('name', ''), 80) or 'someone'} (by link)"
        self._approvals.record_decision(ticket.id, decisions == ["approve"], decided_by, form.get("reason"))
        # A relative location also works behind a proxy that adds a path prefix.
        return Response(status_code=303, headers=_HEADERS | {"location": token})

    def _render_ticket(self, status: int, ticket: Ticket, message: str = "") -> Response:
        title, result = _STATE_TITLES[ticket.state], self._approvals.read_outcome(ticket)
        if result:
            title = "Approved. The call succeeded" if result.ok else "Approved, but the call did not succeed"
        elif ticket.state == "approved":
            message = message or "It runs once a process has loaded its tool, and its rate limit allows it."
        response = _render_page(status, title, message, TicketView.from_ticket(ticket, result))
        if ticket.state in ("approved", "closed") and result is None:
            response.headers["refresh"] = "2"  # The page has no script, so it reloads until the call ends.
        return response

    def _resolve_ticket(self, token: str) -> Ticket:
        if (link := self._links.verify_token(token)) is None:
            raise HttpError(404, "This link is not valid. Open it from the chat, without changing it.")
        ticket_id, is_expired = link
        if is_expired:
            raise HttpError(410, f"This link has expired. `reachlab approvals {ticket_id}` shows its ticket.")
        try:
            return self._approvals.get_ticket(ticket_id)
        except InputError:
            raise HttpError(410, "This link's ticket has been pruned from the lab.") from None


def _render_page(status: int, title: str, message: str = "", ticket: TicketView | None = None) -> Response:
    page = render_fragment(
        "server/http/approval_page.html",
        style=Markup(_STYLE),
        title=title,
        message=message,
        ticket=ticket,
    )
    return HTMLResponse(page, status, _HEADERS)
