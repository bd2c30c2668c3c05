"""Log each call before it runs and when it ends, and read results from the log."""

import json
import random
from collections import OrderedDict
from dataclasses import replace
from typing import Any

from reachlab.core.errors import StoreError
from reachlab.core.jsonable import dump_json, escape_surrogates
from reachlab.core.poller import Poller
from reachlab.core.result import Result
from reachlab.gateway.call import CallError
from reachlab.gateway.call_context import CallContext
from reachlab.gateway.checks.json_limits import encode_result
from reachlab.gateway.checks.schema import SchemaValidator
from reachlab.gateway.fallback import format_fallback_note
from reachlab.gateway.redaction.references import CredentialReferences
from reachlab.gateway.redaction.secrets import Secrets
from reachlab.gateway.result_handles import HANDLE_SCHEME, LARGE_RESULT_CHARACTERS
from reachlab.store.calls import CallStore
from reachlab.store.database import Database
from reachlab.store.process_locks import ProcessLocks
from reachlab.store.redactions import REDACTED_OUTPUT

MAX_ERROR_CHARACTERS = 8000
_MAX_CACHED_OBJECTS = 64
_METRIC_COLUMNS = ("attempts", "gateway_ms", "queue_ms", "approval_ms", "execution_ms")


class CallLog:
    """Writes and reads the call log. It never changes a context."""

    def __init__(self, db: Database, calls: CallStore, secrets: Secrets) -> None:
        self.sample_rate = 1.0
        """The fraction of successful calls whose arguments and results are stored."""
        self.process_locks = ProcessLocks(db.path.parent)
        self._unlogged_calls: dict[int, tuple[CallContext, str]] = {}
        """The calls whose outcome could not be written yet, each with the reason, by call id."""
        self._poller = Poller("reachlab outcomes", self._retry_unlogged_calls)
        self._db = db
        self._calls = calls
        self._secrets = secrets
        self._references = CredentialReferences(secrets)
        # The latest results that JSON cannot represent, so that a replay in this process returns the object.
        self._result_objects: OrderedDict[int, Any] = OrderedDict()

    def should_sample(self) -> bool:
        """Decide at random whether to store the arguments and result of a successful call."""
        return self.sample_rate == 1 or random.random() < self.sample_rate

    def log_call_start(self, context: CallContext) -> int:
        """Log the call as `running`, and return its id."""
        call_id = context.result.id
        row: dict[str, Any] = (
            _build_initial_row(context) if call_id is None else {"error": None, "cause": None}
        )
        row["status"] = "running"
        if context.is_sampled:
            row["arguments"] = context.logged_arguments
        if context.redaction_flags or call_id:
            row["redacted"] = context.redaction_flags
        call_id = self._calls.save_call(call_id, row)
        if context.is_awaited:
            self._calls.set_runner(call_id, self.process_locks.runner_id)
        return call_id

    def encode_output(self, context: CallContext, value: Any) -> tuple[str, bool]:
        """Validate a tool's `value`. Return its redacted JSON text, and whether it had a secret.

        What that text lacks is cached for `read_result`: the secrets, or an object that is not JSON.
        """
        call_id = context.result.id
        json_value, text, is_exact = encode_result(value)
        if context.registered_tool.output_validator:
            self._check_output(context.registered_tool.output_validator, json_value, context)
        redacted = self._references.redact_output(context, json_value, text)
        if not is_exact and context.is_awaited and call_id:
            self._result_objects[call_id] = value
            if len(self._result_objects) > _MAX_CACHED_OBJECTS:
                self._result_objects.popitem(last=False)
        if redacted is json_value:
            return text, False
        if call_id:
            self._secrets.exact_results.add_text(call_id, text)
        return dump_json(redacted), True

    def log_call_state(self, context: CallContext) -> tuple[int, str | None]:
        """Write the call's status, pending or final. Return its id, and a handle if its value is stored."""
        result = context.result
        row = {} if result.id else _build_initial_row(context)
        # Binding an SQL parameter costs about as much as a check, so omit columns that have their default.
        row["status"], row["gateway_ms"] = result.status, result.gateway_ms
        if result.attempts:
            row["attempts"], row["execution_ms"] = result.attempts, result.execution_ms
        if context.pool_busy is not None:
            row["pool_busy"], row["pool_size"] = context.pool_busy, context.registered_tool.pool.size
        if result.queue_ms:
            row["queue_ms"] = result.queue_ms
        if result.ticket:
            row["ticket"], row["approval_ms"] = result.ticket, result.approval_ms
        if result.error is not None:
            row["error"], row["field"] = result.error, result.field
            row["cause"], row["limit_rate"] = context.cause, context.limit_rate
        if context.redaction_flags:
            row["redacted"] = context.redaction_flags
        if context.fallback_result:
            row["instead"] = context.fallback_result.id
        if not result.id or result.error is not None:
            row["arguments"] = context.logged_arguments
        text = result.encoded
        content = dump_json(result.content) if result.content else ""
        if text is not None and (context.is_sampled or len(text) + len(content) > LARGE_RESULT_CHARACTERS):
            row["result"] = text
        if content and "result" in row:
            call_id = self._calls.save_call_with_content(result.id, row, content)
        else:
            call_id = self._calls.save_call(result.id, row)
        return call_id, f"{HANDLE_SCHEME}{call_id}" if "result" in row else None

    def log_call_end(self, context: CallContext) -> tuple[int | None, str | None, str | None]:
        """Log the outcome. Return the call's id, its handle, and a note if the write failed.

        A failed write is retried in the background.
        """
        call, result = context.call, context.result
        try:
            if not (context.is_awaited and result.id):
                call_id, handle = self.log_call_state(context)
                return call_id, handle, None
            if context.is_deferred:
                self._calls.set_runner(result.id, None)
                return result.id, None, None
            with self._db.transaction():
                _, handle = self.log_call_state(context)
                self._calls.set_runner(result.id, None)
                if call.request_id is not None and not result.attempts and not context.fallback_result:
                    self._calls.release_request_id(call.agent, call.request_id)
            return result.id, handle, None
        except StoreError as error:
            note = f"This outcome could not be logged: {error.format_for_caller()}"
            if result.id:
                self._unlogged_calls[result.id] = context, note
                self._poller.request_poll()
            return result.id, None, note

    def is_running_here(self, call_id: int) -> bool:
        """Whether the log shows this process as the runner of `call_id`, which has not ended."""
        return self._calls.get_status_and_runner(call_id) == ("running", self.process_locks.runner_id)

    def find_unlogged_result(self, call_id: int) -> Result | None:
        """Return the result of `call_id`, with a `note`, if its outcome could not be written yet."""
        entry = self._unlogged_calls.get(call_id)
        return replace(entry[0].fallback_result or entry[0].result, note=entry[1]) if entry else None

    def close(self) -> None:
        """Retry unlogged outcomes, then release the lock that marks this process as alive."""
        self._poller.close()
        self._retry_unlogged_calls()
        self.process_locks.close()

    def read_result(self, call_id: int) -> Result:
        """Read the result of `call_id` from the log, or its fallback's result if one was used."""
        if unlogged_result := self.find_unlogged_result(call_id):
            return unlogged_result
        row = self._calls.get_call(call_id)
        if row is None:
            return Result("error", "", None, error="The call has been pruned from the log.")
        if row["instead"]:
            fallback_result = self.read_result(row["instead"])
            fallback_result.fallback = format_fallback_note(row["tool"], row["status"], fallback_result.tool)
            fallback_result.ticket = row["ticket"]
            return fallback_result
        shared_fields = {
            name: row[name] for name in ("id", "version", "error", "field", "ticket", *_METRIC_COLUMNS)
        }
        result = Result(row["status"], row["tool"], json.loads(row["arguments"] or "null"), **shared_fields)
        if row["status"] == "running":
            result.status = "error"
            result.error = "The call started, but its end was never logged, so its outcome is unknown."
        elif row["result"] is not None:
            result.encoded, result.handle = row["result"], f"{HANDLE_SCHEME}{call_id}"
            result.content = self._calls.get_content(call_id)
            result.redacted = bool(row["redacted"] & REDACTED_OUTPUT)
            exact_text = self._secrets.exact_results.get_text(call_id) if result.redacted else row["result"]
            result.value = (
                self._result_objects[call_id]
                if call_id in self._result_objects
                else json.loads(exact_text or "null")
            )
        return result

    def redact_text(self, text: str, secrets: tuple[str, ...] = (), max_length: int | None = None) -> str:
        """Redact `text`, then truncate it to `max_length`. Truncating first could expose part of a secret."""
        text = escape_surrogates(self._secrets.redact_text(text, secrets))
        max_length = max_length or MAX_ERROR_CHARACTERS
        return text if len(text) <= max_length else f"{text[:max_length]}…"

    def _check_output(self, schema: SchemaValidator, value: Any, context: CallContext) -> None:
        if isinstance(value, dict) and value.keys() == {"content", "structuredContent"}:
            value = value["structuredContent"]  # MCP sends images in `content`.
        if not schema.is_valid(value):
            schema_error = schema.build_error(
                value, self._references.redact_output(context, value, dump_json(value))
            )
            message = f"The tool ran, but its result does not match its output schema. {schema_error}"
            raise CallError("error", "output", message)

    def _retry_unlogged_calls(self) -> bool:
        """Retry writing `_unlogged_calls`, and return whether any remain."""
        for call_id, (context, _) in list(self._unlogged_calls.items()):
            if self.log_call_end(context)[2] is None:
                del self._unlogged_calls[call_id]
        return bool(self._unlogged_calls)


def _build_initial_row(context: CallContext) -> dict[str, Any]:
    call, result = context.call, context.result
    row: dict[str, Any] = {"at": context.timestamp, "agent": call.agent, "tool": result.tool}
    if context.has_tool:
        row["version"], row["hash"] = result.version, context.registered_tool.hash
    if call.request_id is not None:
        row["request_id"] = call.request_id
    if call.by_model or call.conversation or call.run or call.variant:
        row.update(run=call.run, step=call.step, variant=call.variant, model=call.model)
        row["conversation"], row["model_ms"] = call.conversation, call.model_ms
    if call.load_test:
        row["load_test"] = call.load_test
    if result.replayed or result.fallback:
        row.update(replayed=result.replayed, fallback=not result.replayed)
    return row
