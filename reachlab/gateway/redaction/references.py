"""Redact the credentials in a result, and let a model pass one to its next call without seeing it."""

import hmac
import re
from typing import Any

from reachlab.core.credentials import (
    AUTH_SCHEME,
    MIN_INFERRED_SECRET_LENGTH,
    Confidence,
    classify_name,
    is_ordinary_word,
)
from reachlab.core.jsonable import dump_json
from reachlab.core.redaction import MARKER_PATTERN, MARKER_PREFIX, SECRET_MARKER
from reachlab.gateway.call import CallError
from reachlab.gateway.call_context import CallContext
from reachlab.gateway.checks.json_limits import encode_result
from reachlab.gateway.redaction.credential_fields import (
    MAX_SEARCHED_VALUES,
    NAME_BASED_FINDER,
    Field,
    may_contain_credentials,
    replace_credentials,
)
from reachlab.gateway.redaction.secrets import MAX_SEARCHED_LENGTH, Secrets

REFERENCE_PREFIX = f"{MARKER_PREFIX}:"
_MAX_REFERENCES = 10_000
_CREDENTIAL_PARAMETER = re.compile(r"key|session(_?id)?", re.IGNORECASE)
_URL_PARAMETER = re.compile(r".*(ur[il]s?|link|endpoint|dsn|connection_?string)", re.IGNORECASE)


class CredentialReferences:
    """Maps each `[secret:ID]` that an agent was given to the credential, in memory only.

    A secret of the lab never gets a reference, so no model can have it sent anywhere.
    """

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._key, self._entries = secrets.reference_key, secrets.references

    def redact_output(self, context: CallContext, value: Any, text: str) -> Any:
        """Redact a result or a streamed chunk, whose JSON is `text`. With no secret, it is not copied."""
        extra_secrets = context.secrets
        redacted = value
        if may_contain_credentials(value, text):
            credentials: list[str] = []
            redacted = NAME_BASED_FINDER.map_fields(
                value, lambda item, field: self._redact_field(context, item, field, credentials)
            )
            extra_secrets += tuple(credentials[:MAX_SEARCHED_VALUES])
            for credential in credentials[-MAX_SEARCHED_VALUES:]:
                self._secrets.add_recent(credential)
        redacted = self._secrets.redact_value(redacted, extra_secrets, text)
        return value if redacted is value or redacted == value else redacted

    def redact_chunk(self, context: CallContext, chunk: Any) -> tuple[Any, bool]:
        """Return a chunk of streamed output as a redacted JSON value, and whether it had a secret."""
        json_value, text, _ = encode_result(chunk)
        redacted = self.redact_output(context, json_value, text)
        return redacted, redacted is not json_value

    def restore_arguments(self, context: CallContext, arguments: Any) -> tuple[Any, list[str]]:
        """Return `arguments` with each reference restored, and the restored credentials.

        A reference in an unsuitable argument raises `CallError`.
        """
        agent = context.call.agent
        credentials: list[str] = []

        def restore_field(value: Any, field: Field) -> Any:
            if not isinstance(value, str):
                return value
            reference = AUTH_SCHEME.sub("", value)
            if (entry := self._entries.get((agent, reference))) is None:
                return value
            exact, source_name = entry
            if MARKER_PATTERN.fullmatch(reference):
                is_allowed = field.is_marked or classify_name(field.name) >= Confidence.LIKELY
                is_allowed = is_allowed or bool(_CREDENTIAL_PARAMETER.fullmatch(field.name))
                is_allowed = is_allowed or (field.name == source_name and bool(classify_name(field.name)))
            else:
                is_allowed = field.is_marked or bool(_URL_PARAMETER.fullmatch(field.name))
            if not is_allowed:
                return value
            if self._secrets.contains_known(exact):  # It was declared after the reference was issued.
                return value
            credentials.append(exact[:MAX_SEARCHED_LENGTH])
            return value.removesuffix(reference) + exact

        restored = context.registered_tool.secret_arguments.map_fields(arguments, restore_field)
        for name, value in restored.items() if isinstance(restored, dict) else ():
            for marker in MARKER_PATTERN.findall(dump_json([name, value])):
                if marker != SECRET_MARKER:
                    raise CallError(
                        "invalid", "redacted", self._format_reference_error(agent, name, marker), field=name
                    )
        return restored, credentials

    def _redact_field(self, context: CallContext, value: Any, field: Field, credentials: list[str]) -> Any:
        if not isinstance(value, str):
            return value
        call = context.call
        is_restorable = call.by_model

        def replace_credential(credential: str, name: str, confidence: Confidence) -> str:
            # Copies of an ordinary word, or of what may be an identifier, are data.
            is_distinctive = len(credential) >= MIN_INFERRED_SECRET_LENGTH and not is_ordinary_word(
                credential
            )
            if is_distinctive and confidence >= Confidence.LIKELY:
                credentials.append(credential[:MAX_SEARCHED_LENGTH])
            if not is_restorable or len(credential) > MAX_SEARCHED_LENGTH:
                return SECRET_MARKER
            if self._secrets.contains_known(credential):
                return SECRET_MARKER
            digest = hmac.digest(self._key, f"{call.agent}\0{credential}".encode(), "sha256")
            reference = f"{REFERENCE_PREFIX}{digest.hex()[:12]}]"
            self._store_reference(call.agent, reference, credential, name)
            return reference

        redacted = replace_credentials(value, field, replace_credential)
        is_url = is_restorable and "://" in redacted and not redacted.startswith(("{", "["))
        if is_url and redacted != value and SECRET_MARKER not in redacted:
            self._store_reference(call.agent, redacted, value, field.name)
        return redacted

    def _store_reference(self, agent: str, redacted: str, exact: str, field_name: str) -> None:
        self._entries.pop((agent, redacted), None)
        self._entries[agent, redacted] = exact, field_name
        if len(self._entries) > _MAX_REFERENCES:
            self._entries.popitem(last=False)

    def _format_reference_error(self, agent: str, name: str, reference: str) -> str:
        if (agent, reference) not in self._entries:
            return (
                f"{name}: {reference} is not a credential that this process holds for this agent, "
                "so the call did not run. Request the credential again."
            )
        return (
            f"{name}: {reference} stands for a credential, so the call did not run. It can be passed only "
            "as the whole value of a credential argument, such as `token` or one marked writeOnly."
        )
