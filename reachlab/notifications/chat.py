"""Format a ticket as a chat message, in which model output cannot inject mentions, links or markup."""

import json
import re
from collections.abc import Callable
from typing import Any

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.unicode_escape import escape_invisible
from reachlab.display.text import truncate_text
from reachlab.store.tickets import Ticket

SLACK_TEMPLATE = {
    "text": "{agent} asks to call {tool}. <{link}|Review the call>",
    "blocks": [
        {"type": "section", "text": {"type": "plain_text", "text": "{text}", "emoji": False}},
        {"type": "section", "text": {"type": "mrkdwn", "text": "<{link}|Review the call>"}},
    ],
    "unfurl_links": False,
}
TEMPLATE_FIELDS = ("link", "text", "ticket", "agent", "tool", "arguments", "request")

_FIELD = re.compile(r"\{(\w+)\}")
# Chat services escape differently or not at all, so replace special characters with homoglyphs.
_HOMOGLYPHS = str.maketrans("@<>&[]#~`", "＠‹›＆［］＃～ˋ")
_SCHEME = re.compile(r"(?<=\w):(?=\S)")
_DOMAIN = re.compile(r"(?<=\w)[.。．｡](?=[^\W\d])|(?<=\d)\.(?=\d+\.\d)")


def parse_template(template: Any) -> Any:
    """Parse and validate `template`, which is a JSON value or JSON text."""
    try:
        values = json.loads(template if isinstance(template, str) else json.dumps(template, allow_nan=False))
        used_fields = _FIELD.findall(json.dumps(values))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(
            f'The template is not JSON: {error}. Write one like {{"content": "{{text}} {{link}}"}}.'
        ) from None
    for name in used_fields:
        if name not in TEMPLATE_FIELDS:
            raise InputError(f"template: {format_unknown_name('field', name, TEMPLATE_FIELDS)}")
    if "link" not in used_fields:
        raise InputError("The template needs {link}, which opens the ticket's approval page.")
    return values


def build_message(ticket: Ticket, link: str, template: Any) -> str:
    """Build the JSON body to post. It is a preview; the linked page shows the whole call."""
    fields = {
        "link": link,
        "ticket": ticket.id,
        "agent": escape_chat_text(ticket.agent, 100),
        "tool": escape_chat_text(ticket.tool, 100),
        "arguments": escape_chat_text(json.dumps(ticket.arguments, ensure_ascii=False), 600),
        "request": escape_chat_text(ticket.request or "", 300),
    }
    fields["text"] = "Ticket {ticket}: {agent} asks to call {tool} with {arguments}".format_map(fields)
    return json.dumps(_fill_template(template or SLACK_TEMPLATE, lambda match: fields[match[1]]))


def escape_chat_text(text: str, width: int) -> str:
    """Return `text` as one line of at most `width` characters, with mentions and links disabled.

    >>> escape_chat_text("Pay 3.50 at\\nevil.example", 80)
    'Pay 3.50 at evil(.)example'
    """
    line = escape_invisible(truncate_text(text[: width * 2], width)).translate(_HOMOGLYPHS)
    return truncate_text(_DOMAIN.sub("(.)", _SCHEME.sub("∶", line)), width)


def _fill_template(template: Any, replace_field: Callable[[re.Match[str]], str]) -> Any:
    if isinstance(template, dict):
        return {key: _fill_template(item, replace_field) for key, item in template.items()}
    if isinstance(template, list):
        return [_fill_template(item, replace_field) for item in template]
    return _FIELD.sub(replace_field, template) if isinstance(template, str) else template
