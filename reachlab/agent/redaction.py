"""Redact secrets from a step before it is stored or displayed."""

import json
from dataclasses import replace
from typing import Any

from reachlab.agent.transcript import Action, Step
from reachlab.core.case import Message
from reachlab.core.jsonable import dump_json, escape_surrogates
from reachlab.core.result import Result
from reachlab.gateway.gateway import Gateway
from reachlab.gateway.redaction.credential_fields import NAME_BASED_FINDER


class StepRedactor:
    """Redacts the lab's secrets and every value that the model has passed as a secret argument."""

    def __init__(self, gateway: Gateway, secret_values: tuple[str, ...] = ()) -> None:
        self._gateway = gateway
        self.secret_values = secret_values

    def collect_secrets(self, step: Step) -> bool:
        """Add `step`'s secret arguments to `secret_values`, and return whether any is new.

        A new value may also occur in the query and in earlier steps, which must then be redacted again.
        """
        previous_values = self.secret_values
        for action in step.actions:
            registered_tool = self._gateway.find_tool(action.tool)
            finder = registered_tool.secret_arguments if registered_tool else NAME_BASED_FINDER
            values = finder.extract_secrets(action.arguments, dump_json(action.arguments))[1]
            self.secret_values = tuple(dict.fromkeys([*self.secret_values, *values]))
        return self.secret_values != previous_values

    def redact_text(self, text: str) -> str:
        """Return `text` with secrets redacted."""
        return text and self._gateway.secrets.redact_text(escape_surrogates(text), self.secret_values)

    def redact_value(self, value: Any) -> Any:
        """Return the JSON `value` with secrets redacted."""
        return self._gateway.secrets.redact_value(value, self.secret_values)

    def redact_step(self, step: Step) -> Step:
        """Return a copy of `step` with secrets redacted."""
        actions = [self._redact_action(action) for action in step.actions]
        return replace(
            step,
            message={} if step.kind == "plan" else self._redact_message(step.message, actions),
            thought=self.redact_text(step.thought),
            text=self.redact_text(step.text),
            problem=self.redact_text(step.problem),
            actions=actions,
        )

    def copy_outcome(self, redacted: Action, action: Action) -> None:
        """Copy the result and observation of `action` to its `redacted` copy, redacting both."""
        redacted.result = (
            self._redact_result(action.result) if action.result and self.secret_values else action.result
        )
        redacted.observation = action.observation and self.redact_text(action.observation)
        redacted.repeats, redacted.large = action.repeats, action.large

    def _redact_action(self, action: Action) -> Action:
        arguments = self._gateway.redact_arguments(action.tool, action.arguments)
        arguments = self.redact_value(arguments) if self.secret_values else arguments
        is_concealed = action.concealed or arguments != action.arguments
        # A registered name must survive a resume, even if it contains a word that is also a password.
        is_registered = self._gateway.find_tool(action.tool) is not None
        name, tool = (
            text if is_registered else self.redact_text(text) for text in (action.name, action.tool)
        )
        redacted = Action(action.id, name, tool, arguments, concealed=is_concealed)
        self.copy_outcome(redacted, action)
        return redacted

    def _redact_result(self, result: Result) -> Result:
        """Redact `secret_values`. The gateway redacts a secret argument only in the call that passes it."""
        value = json.loads(result.encoded or "null")
        is_changed = (redacted := self.redact_value(value)) != value
        return replace(
            result,
            arguments=self.redact_value(result.arguments),
            encoded=dump_json(redacted) if is_changed else result.encoded,
            content=self.redact_value(result.content),
            redacted=result.redacted or is_changed,
            error=result.error and self.redact_text(result.error),
        )

    def _redact_message(self, message: Message, actions: list[Action]) -> Message:
        redacted = {
            key: value if key in ("role", "tool_calls") else self.redact_value(value)
            for key, value in message.items()
        }
        if actions:
            redacted["tool_calls"] = list(
                map(_redact_tool_call, message["tool_calls"], actions, strict=False)
            )
        return redacted


def _redact_tool_call(call: Message, action: Action) -> Message:
    arguments = dump_json(action.arguments) if action.concealed else call["function"]["arguments"]
    return {**call, "function": {"name": action.name, "arguments": arguments}}
