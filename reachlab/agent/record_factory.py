"""Build the record of a new or a stored run, with the secrets in its prompt redacted."""

import json
from dataclasses import replace
from typing import Any

from reachlab.agent.options import RunOptions
from reachlab.agent.redaction import StepRedactor
from reachlab.agent.run_record import RunRecord, RunSetup
from reachlab.agent.transcript import Transcript
from reachlab.core.errors import InputError
from reachlab.core.jsonable import escape_surrogates
from reachlab.core.notebook_cell import CellExecution, get_cell_execution
from reachlab.core.redaction import SECRET_MARKER
from reachlab.core.variant import Variant
from reachlab.gateway.gateway import Gateway
from reachlab.gateway.redaction.prompts import PromptRedactor
from reachlab.models.model import Model
from reachlab.store.runs import Row, RunStore


def create_record(gateway: Gateway, store: RunStore, query: str, model: Model, setup: RunSetup) -> RunRecord:
    """Create the record of a run that has not started."""
    redactor = StepRedactor(gateway, setup.parent.redactor.secret_values if setup.parent else ())
    # Redact only the lab's secrets: the model needs a password in `query` to pass it to a tool.
    prompt_redactor = PromptRedactor(gateway.secrets)
    setup = replace(setup, variant=prompt_redactor.redact_input(setup.variant), cell=get_cell_execution())
    transcript = _build_transcript(gateway, StepRedactor(gateway).redact_text(query), setup)
    record = RunRecord(store, redactor, setup, model.dump_settings(), transcript)
    original_prefix = (
        setup.parent.transcript.build_messages()
        if setup.parent
        else setup.options.build_prefix_messages(setup.variant)
    )
    record.prompt_is_redacted = (
        bool(prompt_redactor.locations)
        or transcript.query != escape_surrogates(query)
        or transcript.prefix_messages != original_prefix
    )
    return record


def load_record(gateway: Gateway, store: RunStore, row: Row, parent: RunRecord | None) -> RunRecord:
    """Load the record of the stored run `row`, whose previous turn is `parent`."""
    stored_setup: dict[str, Any] = json.loads(row["setup"])
    setup = RunSetup(
        row["agent"],
        Variant(**stored_setup["variant"]),
        RunOptions(**stored_setup["options"]),
        row["conversation"],
    )
    cell = stored_setup.get("cell")  # Format 1 did not store it.
    setup = replace(setup, parent=parent, cell=cell and CellExecution(*cell))
    transcript = _build_transcript(gateway, row["query"], setup)
    record = RunRecord(store, StepRedactor(gateway), setup, stored_setup["model"], transcript, row["id"])
    # Format 1 did not store `prompt_is_redacted`.
    record.prompt_is_redacted = stored_setup.get(
        "prompt_is_redacted", SECRET_MARKER in row["query"] + row["setup"]
    )
    record.load_row(row)
    return record


def _build_transcript(gateway: Gateway, query: str, setup: RunSetup) -> Transcript:
    if setup.parent:
        return Transcript(
            query, PromptRedactor(gateway.secrets).redact_input(setup.parent.transcript.build_messages())
        )
    return Transcript(query, gateway.secrets.redact_value(setup.options.build_prefix_messages(setup.variant)))


def check_tools_loaded(gateway: Gateway, record: RunRecord) -> None:
    """Raise `InputError` if the run has no answer, and none of the tools of its last step is registered."""
    offered_tools = record.store.get_tool_set(record.steps[-1].offer) if record.steps else []
    names = [tool["tool"] for tool in offered_tools if tool["tool"] != gateway.read_result_tool.name]
    if names and record.transcript.status != "answered" and not any(map(gateway.find_tool, names)):
        raise InputError(
            f"Run {record.id} needs its tools, such as {names[0]!r}, and none is loaded here. "
            "Define or load them, and resume it again."
        )
