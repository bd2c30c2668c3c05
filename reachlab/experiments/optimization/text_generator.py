"""Generate descriptions and queries with the writer model."""

import asyncio
import re
from hashlib import sha256
from typing import Any

from reachlab.core.errors import ModelError
from reachlab.display.text import truncate_text
from reachlab.experiments.comparison.dispatch import SingleReplyJob, TrialFailure, run_job
from reachlab.models.backend import Request, ToolSet
from reachlab.models.model import Model
from reachlab.models.parsing.lenient_json import ParseError, find_bracket_end, parse_values
from reachlab.store.trials import TrialReply, TrialStore

_CODE_FENCE = re.compile(r"```\w*\n(.*?)```", re.DOTALL)
_LIST_ITEM = re.compile(r"^ *(?:[-*•]|\d+[.)、]) *(.+)", re.MULTILINE)
_PREAMBLE = re.compile(r"\A(?:.*[:：]\** *\n|[\w* ]{0,16}description\**:\**)\s*", re.IGNORECASE)
_STRIPPED_CHARACTERS = ' \r\n"“”*>'


class InvalidGenerationError(ValueError):
    """The writer model's reply is unusable. The message gives the reason."""


class TextGenerator:
    """Caches valid replies like trials, so that rerunning a cell returns the same text at no cost."""

    def __init__(self, model: Model, store: TrialStore) -> None:
        self.model, self._store = model, store
        self._first_request_lock, self._has_responded = asyncio.Lock(), False
        self._model_error: ModelError | None = None

    async def generate_value(self, prompt: str, field: str, schema: dict[str, Any]) -> Any:
        """Request a JSON object with the single property `field`, and return its value."""
        reply_schema = {
            "type": "object",
            "properties": {field: schema},
            "required": [field],
            "additionalProperties": False,
        }
        request = Request([{"role": "user", "content": prompt}], ToolSet([]), json_schema=reply_schema)
        key = sha256((await self.model.get_identity()).encode() + self.model.build_body(request)).digest()
        reply = self._store.find_replies([key]).get(key) or await self._send_request(request)
        if not isinstance(reply, TrialReply):
            raise InvalidGenerationError(f"the request failed ({reply})")
        value = (
            _parse_value(reply.text, field, is_list=schema["type"] == "array")
            if reply.kind == "answer"
            else None
        )
        if value is None:
            raise InvalidGenerationError(
                f"the reply is not the requested JSON: {truncate_text(reply.text, 60)!r}"
            )
        self._store.save_reply(key, reply)
        return value

    async def _send_request(self, request: Request) -> TrialReply | TrialFailure:
        # Send the first request alone, so that an invalid API key or model name fails only once.
        async with self._first_request_lock:
            if self._model_error:
                raise self._model_error
            if not self._has_responded:
                try:
                    reply = await run_job(self.model, SingleReplyJob(request))
                except ModelError as error:
                    self._model_error = error
                    raise
                self._has_responded = True
                return reply
        return await run_job(self.model, SingleReplyJob(request))


def _parse_value(text: str, field: str, *, is_list: bool) -> Any:
    r"""Return the value in `text`, or `None`. Accept plain text, since many models ignore the schema.

    >>> _parse_value('Sure:\n```json\n{"description": "Get a rate."}\n```', "description", is_list=False)
    'Get a rate.'
    >>> _parse_value('Here you go:\n1. "Is it wet?"\n2. Rain?', "messages", is_list=True)
    ['Is it wet?', 'Rain?']
    """
    text = (fence_match[1] if (fence_match := _CODE_FENCE.search(text)) else text).strip()
    if json_start := re.search(rf"""\A[{{\[]|{{\s*["']{field}""", text):
        try:
            (value,) = parse_values(text[json_start.start() : find_bracket_end(text, json_start.start())], [])
        except ParseError:
            return None
        return value.get(field) if isinstance(value, dict) else value
    if is_list:
        return [item.strip(_STRIPPED_CHARACTERS) for item in _LIST_ITEM.findall(text)] or None
    # Text after a blank line is the model's commentary.
    return _PREAMBLE.sub("", text).split("\n\n")[0].strip(_STRIPPED_CHARACTERS) or None
