"""Import another agent's conversations and timings, deduplicating the model replies."""

import gc
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import orjson

from reachlab.analysis.traffic.import_summary import ImportSummary
from reachlab.analysis.traffic.message_redaction import MessageRedactor
from reachlab.core.case import Message
from reachlab.core.digest import compute_digest
from reachlab.core.jsonable import dump_json, escape_surrogates
from reachlab.core.tool import dump_definition
from reachlab.gateway.redaction.secrets import Secrets
from reachlab.sources.conversations.conversation import Conversation, ConversationLog, Operation
from reachlab.store.database import Database
from reachlab.store.imported_logs import ImportStore, Row

_MIN_UNIQUE_ID_LENGTH = 20  # A call id this long is random, and so globally unique.
_MAX_ERROR_LENGTH = 8000


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the cycle collector, which would repeatedly scan the acyclic objects that an import keeps."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def import_log(
    db: Database, secrets: Secrets, log: ConversationLog, *, agent: str | None, variant: str | None
) -> ImportSummary:
    """Store `log` in one transaction. `agent` overrides the agent names in it."""
    store = ImportStore(db)
    importer = _Importer(store, secrets, agent, variant)
    with store.open_transaction():
        for conversation in log.conversations:
            importer.add_conversation(conversation)
        # These come after the responses, which have their own model and timestamp.
        importer.add_history_replies()
        for operation in log.operations:
            importer.add_operation(operation)
    omitted = {str(omission): omitted_count for omission, omitted_count in (+log.omissions).items()}
    return ImportSummary(**importer.counts, failed=log.failed_count, omitted=omitted)


class _Importer:
    """Conversations of a trace share message objects, so the caches are keyed by `id(message)`."""

    def __init__(self, store: ImportStore, secrets: Secrets, agent: str | None, variant: str | None) -> None:
        self._store, self._secrets, self._agent, self._variant = store, secrets, agent, variant
        self.counts: Counter[str] = Counter()
        self._tool_set_hashes: dict[int, str] = {}
        self._redactor = MessageRedactor(secrets)
        self._message_hashes: dict[tuple[str | None, int, tuple[str, ...]], str] = {}
        self._history_replies: dict[str, tuple[Row, Message, Conversation]] = {}
        self._reply_ids: dict[int, int] = {}

    def add_conversation(self, conversation: Conversation) -> None:
        """Store the messages and responses. Replies that occur as request history are deferred."""
        tool_set_hash, secret_values = (
            self._save_tool_set(conversation),
            self._redactor.list_secrets(conversation),
        )
        repeated_indexes = set(conversation.repeated_indexes)
        parent_hash, previous_message, conversation_id = None, None, conversation.thread_id
        for index, message in enumerate(conversation.messages):
            message_hash = self._save_message(message, parent_hash, secret_values)
            if message["role"] == "assistant" and index not in repeated_indexes:
                conversation_id = conversation_id or message_hash
                is_from_history = bool(conversation.response_key) and index < len(conversation.messages) - 1
                history_key = _compute_history_key(previous_message, message, index)
                follows_result = previous_message is not None and previous_message["role"] == "tool"
                row = {
                    "key": history_key,
                    "echo": history_key,
                    "secondhand": is_from_history,
                    "conversation": conversation_id,
                    "at": conversation.timestamp,
                    "model": conversation.model,
                    "tools": tool_set_hash,
                    "message": message_hash,
                    "is_final_answer": follows_result and "tool_calls" not in message,
                }
                if is_from_history:
                    self._history_replies.setdefault(history_key, (row, message, conversation))
                else:
                    row["key"] = _compute_reply_key(conversation, message, row, bool(previous_message))
                    self._add_response(row, message, conversation, has_request=bool(previous_message))
            parent_hash = message_hash
            previous_message = previous_message if message["role"] in ("system", "developer") else message

    def add_history_replies(self) -> None:
        """Store the replies that occur only as request history."""
        for history_key, (row, message, conversation) in self._history_replies.items():
            if not self._store.has_history_key(history_key):
                self._add_reply(row, message, conversation)

    def add_operation(self, operation: Operation) -> None:
        """Store the timing and outcome of `operation`, unless an earlier import did."""
        conversation, error = operation.conversation, operation.error
        if error:
            secret_values = self._redactor.list_secrets(conversation) if conversation else ()
            error = self._redactor.redact_text(error, secret_values)[:_MAX_ERROR_LENGTH]
        row = {
            "key": operation.key,
            "tool": operation.tool,
            "at": operation.start_time,
            "duration_ms": operation.duration_ms,
            "status": operation.status,
            "agent": self._agent or operation.agent,
            "variant": self._variant,
            "model": operation.model,
            "error": error,
        }
        reply_id = self._reply_ids.get(id(conversation)) if operation.tool else None
        is_new = self._store.add_operation(row, reply_id, operation.call_index)
        self.counts["timings"] += is_new and operation.duration_ms is not None

    def _add_response(
        self, row: Row, message: Message, conversation: Conversation, *, has_request: bool
    ) -> None:
        if stored_reply := self._store.find_reply(row["key"]) or self._store.find_reply(
            row["echo"], only_from_history=True
        ):
            reply_id, is_from_history, has_stored_request = stored_reply
            if is_from_history or (has_request and not has_stored_request):
                self._store.update_reply(reply_id, row)
            self.counts["known"] += 1
        else:
            reply_id = self._add_reply(row, message, conversation)
            self.counts["without_request"] += not has_request
        self._reply_ids[id(conversation)] = reply_id

    def _add_reply(self, row: Row, message: Message, conversation: Conversation) -> int:
        if "tool_calls" in message:
            message = self._redactor.redact_message(message, self._redactor.list_secrets(conversation))
        functions = (call["function"] for call in message.get("tool_calls", ()))
        calls = [(function["name"], function["arguments"]) for function in functions]
        self.counts["calls" if calls else "answers"] += len(calls) or 1
        attributes = {"agent": self._agent or conversation.agent, "variant": self._variant}
        return self._store.add_reply(row | attributes, calls)

    def _save_message(self, message: Message, parent_hash: str | None, secret_values: tuple[str, ...]) -> str:
        if (key := (parent_hash, id(message), secret_values)) not in self._message_hashes:
            self._message_hashes[key] = message_hash = compute_digest([parent_hash, message])
            body = orjson.dumps(self._redactor.redact_message(message, secret_values)).decode()
            self._store.add_message(message_hash, parent_hash, body, replace=bool(secret_values))
        return self._message_hashes[key]

    def _save_tool_set(self, conversation: Conversation) -> str | None:
        if conversation.tools is None:
            return None
        if id(conversation.tools) not in self._tool_set_hashes:
            tools = [dump_definition(tool) for tool in conversation.tools]
            self._tool_set_hashes[id(conversation.tools)] = tool_set_hash = compute_digest(dump_json(tools))
            self._store.add_tools(
                tool_set_hash, escape_surrogates(self._secrets.redact_text(dump_json(tools)))
            )
        return self._tool_set_hashes[id(conversation.tools)]


def _compute_reply_key(conversation: Conversation, reply: Message, row: Row, has_request: bool) -> str:
    """Return the key that `reply` has in every import of the same response or transcript."""
    call_ids = (call["id"] for call in reply.get("tool_calls", ()))
    has_unique_id = has_request and any(len(call_id) >= _MIN_UNIQUE_ID_LENGTH for call_id in call_ids)
    if conversation.response_key and (conversation.is_batch or not has_unique_id):
        return compute_digest([conversation.response_key, reply])
    if has_unique_id:
        return str(row["echo"])
    return compute_digest([row["message"], conversation.model, row["tools"], conversation.thread_id])


def _compute_history_key(previous_message: Message | None, reply: Message, index: int) -> str:
    """Return the key that `reply`, at `index` in its conversation, shares with its later copies."""
    if calls := reply.get("tool_calls"):
        # A generated call id has the index of its message, which is 0 in a response.
        calls = [
            call | {"id": f"call_{index}_{position}"} if call["id"] == f"call_0_{position}" else call
            for position, call in enumerate(calls)
        ]
        reply = reply | {"tool_calls": calls}
    return compute_digest([previous_message, reply])
