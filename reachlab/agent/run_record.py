"""Persist a run step by step, so that any process can load and resume it."""

from __future__ import annotations

import json
import logging
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from typing import Any

from reachlab.agent.loop import LoopObserver
from reachlab.agent.options import RunOptions
from reachlab.agent.redaction import StepRedactor
from reachlab.agent.tool_selection import ToolSelection
from reachlab.agent.transcript import Action, Step, Transcript
from reachlab.core.jsonable import dump_json, escape_surrogates
from reachlab.core.notebook_cell import CellExecution
from reachlab.core.redaction import SECRET_MARKER
from reachlab.core.result import Result
from reachlab.core.variant import Variant
from reachlab.models.backend import TextCallback
from reachlab.store.runs import Row, RunStore

_STORED_FIELDS = {
    record_type: [
        dataclass_field.name for dataclass_field in fields(record_type) if dataclass_field.name != "value"
    ]
    for record_type in (Step, Action, Result)
}
_STEP_COLUMNS = ("kind", "started_at", "model_ms", "input_tokens", "output_tokens", "offer")
# `draft` strips its trailing incomplete word, which may be the prefix of a secret.
_WORD_CHARACTERS = "".join(map(chr, range(0x21, 0x7F)))


@dataclass(frozen=True)
class RunSetup:
    """The configuration that is constant across a run's steps."""

    agent: str
    variant: Variant
    options: RunOptions
    conversation: str | None = None
    parent: RunRecord | None = None
    """The record of the previous turn in the conversation."""
    cell: CellExecution | None = None
    """The execution of a notebook cell that started the run."""


@dataclass(eq=False)
class RunRecord(LoopObserver):
    """A run's state. `transcript` is unredacted; `steps` and `query` are its redacted copies."""

    store: RunStore
    redactor: StepRedactor
    setup: RunSetup
    model: dict[str, Any]
    """The model's connection settings, without credentials."""
    transcript: Transcript
    id: str = field(default_factory=lambda: f"r{os.urandom(5).hex()}")
    started_at: float = field(default_factory=time.time)
    ended_at: float | None = None
    revision: int = 0
    """The revision of the stored row that this record matches, or 0 before the first save."""
    runner: str | None = None
    steps: list[Step] = field(default_factory=list)
    watchers: list[Callable[[], None]] = field(default_factory=list)
    is_streaming: bool = False
    """Whether a watcher needs the model's replies streamed."""
    prompt_is_redacted: bool = False
    """Whether the model's prompt has a marker in place of a secret, other than in this process's results."""
    withdrawn_tickets: list[str] = field(default_factory=list)
    """The tickets of earlier executions of `setup.cell` that this run withdrew. They are not stored."""
    _chunks: list[str] | None = None

    @property
    def conversation(self) -> str:
        """The id that conversation grants refer to: `setup.conversation`, or else this run's id."""
        return self.setup.conversation or self.id

    @property
    def query(self) -> str:
        """The user's request, with secrets redacted."""
        return self.redactor.redact_text(self.transcript.query)

    @property
    def draft(self) -> str | None:
        """The redacted text streamed so far, or `None` if no model request is in flight."""
        chunks = self._chunks
        return None if chunks is None else self.redactor.redact_text("".join(chunks)).rstrip(_WORD_CHARACTERS)

    def list_turns(self) -> list[RunRecord]:
        """Return the conversation's records up to and including this one, oldest first."""
        turns = [self]
        while parent := turns[-1].setup.parent:
            turns.append(parent)
        return turns[::-1]

    def on_request(self, selection: ToolSelection) -> TextCallback | None:
        self.store.save_tool_set(
            selection.hash, lambda: self.redactor.redact_text(dump_json(selection.definitions))
        )
        chunks = self._chunks = []
        self.notify_watchers()

        def append_chunk(chunk: str) -> None:
            chunks.append(chunk)
            self.notify_watchers()

        return append_chunk if self.is_streaming else None

    def on_reply(self, step: Step) -> None:
        self._chunks = None
        if self.redactor.collect_secrets(step):
            self.steps = [self.redactor.redact_step(earlier_step) for earlier_step in self.steps]
            for earlier_step in self.steps:
                self._save_step(earlier_step)
            self.save_row(self.runner)
        redacted_step = self.redactor.redact_step(step)
        self._save_step(redacted_step)
        self.steps.append(redacted_step)
        self.notify_watchers()

    def on_call_result(self, step: Step, index: int) -> None:
        self.redactor.copy_outcome(self.steps[-1].actions[index], step.actions[index])
        self.notify_watchers()

    def on_step_end(self, step: Step) -> None:
        self._save_step(self.steps[-1])

    def save_row(self, runner: str | None) -> None:
        """Write the row in `runs`. `runner=None` releases the run, so that any process can resume it."""
        setup, transcript, steps = self.setup, self.transcript, self.steps
        self.runner, self._chunks = runner, None
        self.ended_at = None if runner else time.time()
        transcript.error = transcript.error and self.redactor.redact_text(transcript.error)
        setup_fields = {
            "cell": setup.cell,
            "model": self.model,
            "variant": setup.variant.model_dump(mode="json", exclude_defaults=True),
            "options": setup.options.model_dump(mode="json", exclude_defaults=True, fallback=str),
        }
        self.revision += 1
        row = {
            "id": self.id,
            "conversation": self.conversation,
            "parent": setup.parent and setup.parent.id,
            "agent": setup.agent,
            "model": self.model["spec"],
            "variant": setup.variant.name,
            "query": self.query,
            "setup": json.dumps(setup_fields | self._summarize_redaction(setup_fields), default=str),
            "status": transcript.status,
            "answer": steps[-1].text if transcript.status == "answered" else None,
            "error": transcript.error,
            "started_at": self.started_at,
            "ended_at": self.ended_at,
            "steps": len(steps),
            "calls": sum(action.result is not None for step in steps for action in step.actions),
            "model_ms": sum(step.model_ms for step in steps),
            "input_tokens": sum_token_counts(step.input_tokens for step in steps),
            "output_tokens": sum_token_counts(step.output_tokens for step in steps),
            "runner": runner,
            "revision": self.revision,
        }
        self.store.save_run(row)

    def load_row(self, row: Row) -> None:
        """Replace this record's steps and status with those of the stored run `row`."""
        transcript = self.transcript
        self.steps = [_decode_step(body) for body in self.store.list_steps(self.id)]
        transcript.steps = [self.redactor.redact_step(step) for step in self.steps]
        self.prompt_is_redacted = self.prompt_is_redacted or any(
            action.concealed or (action.result and action.result.redacted) for action in transcript.actions
        )
        transcript.status, transcript.error = row["status"], row["error"]
        self.started_at, self.ended_at, self.revision = row["started_at"], row["ended_at"], row["revision"]

    def notify_watchers(self) -> None:
        """Call each watcher. Its exceptions are logged, so that a display error cannot stop the run."""
        for watcher in tuple(self.watchers):
            try:
                watcher()
            except Exception:
                logging.getLogger("reachlab").exception("A watcher of run %s failed.", self.id)

    def _summarize_redaction(self, setup_fields: dict[str, Any]) -> dict[str, Any]:
        """Return the redacted `model` and `options`, and whether a resumed run's prompt lacks any text."""
        # The variant was redacted when the run was created, in a way that keeps its tool names.
        redacted = {name: self.redactor.redact_value(setup_fields[name]) for name in ("model", "options")}
        is_changed = self.query != self.transcript.query or redacted["options"] != setup_fields["options"]
        return redacted | {"prompt_is_redacted": self.prompt_is_redacted or is_changed}

    def _save_step(self, step: Step) -> None:
        columns = {name: getattr(step, name) for name in _STEP_COLUMNS}
        self.store.save_step(
            {"run": self.id, "step": step.number, **columns, "body": escape_surrogates(_encode_step(step))}
        )


def sum_token_counts(counts: Iterable[int | None]) -> int | None:
    """Sum the token counts that are not `None`. Return `None` if the provider reported none."""
    reported_counts = [count for count in counts if count is not None]
    return sum(reported_counts) if reported_counts else None


def _get_stored_fields(instance: Any) -> Row:
    return {name: getattr(instance, name) for name in _STORED_FIELDS[type(instance)]}


_encode_step = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=_get_stored_fields).encode


def _decode_step(body: Row) -> Step:
    actions = [
        Action(
            **action_fields | {"result": action_fields["result"] and _decode_result(action_fields["result"])}
        )
        for action_fields in body["actions"]
    ]
    decoded_fields: Row = {
        "actions": actions,
        "repairs": tuple(body["repairs"]),
        "adjustments": tuple(body.get("adjustments", ())),
    }
    return Step(**body | decoded_fields)


def _decode_result(result_fields: Row) -> Result:
    # Format 1 did not record `redacted`.
    result = Result(**{"redacted": SECRET_MARKER in (result_fields["encoded"] or ""), **result_fields})
    result.value = None if result.redacted else json.loads(result.encoded or "null")
    return result
