"""The checks that depend only on the caller, the tool and the arguments.

Each returns what it found or raises `CallError`. None changes the context.
"""

from functools import cached_property
from typing import Any

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.jsonable import dump_json
from reachlab.core.tool import Tool
from reachlab.gateway.call import Call, CallError
from reachlab.gateway.call_context import CallContext
from reachlab.gateway.checks import permissions
from reachlab.gateway.checks.path_confinement import confine_path
from reachlab.gateway.policy import rules
from reachlab.gateway.policy.model import Grant, Policy, PolicySnapshot
from reachlab.gateway.redaction import markers
from reachlab.gateway.redaction.credential_fields import NAME_BASED_FINDER
from reachlab.gateway.redaction.references import REFERENCE_PREFIX, CredentialReferences
from reachlab.gateway.redaction.secrets import Secrets
from reachlab.gateway.registered_tool import RegisteredTool
from reachlab.gateway.registry import ToolRegistry
from reachlab.gateway.result_handles import HandleResolver, build_read_result_tool

_READ_RESULT_NAME = "read_result"


class AdmissionChecker:
    """Runs before a call, again after each wait, and without a call for `Lab.why`."""

    def __init__(
        self, registry: ToolRegistry, policy: Policy, handle_resolver: HandleResolver, secrets: Secrets
    ) -> None:
        self._registry = registry
        self._policy = policy
        self._handle_resolver = handle_resolver
        self._secrets = secrets
        self._references = CredentialReferences(secrets)

    @cached_property
    def read_result_tool(self) -> RegisteredTool:
        """The built-in `read_result`. It needs no grant, since an agent can read only its own results."""
        return RegisteredTool(build_read_result_tool())

    def get_allowed_tools(self, agent: str, conversation: str | None = None) -> dict[str, Tool]:
        """The tools that an agent may call."""
        policy, tools = self._policy.get_snapshot(), self._registry.get_active_tools().items()
        return {name: tool for name, tool in tools if permissions.can_call(policy, agent, name, conversation)}

    def find_tool(self, name: str, version: str | None = None) -> RegisteredTool | None:
        """Return the tool named `name`, or `None`. `name@2` pins a version."""
        if registered_tool := self._registry.find_version(name, version):
            return registered_tool
        if name == _READ_RESULT_NAME:
            return self.read_result_tool
        name, _, pinned_version = name.rpartition("@")
        return self._registry.find_version(name, pinned_version) if version is None else None

    def find_granted_tool(self, agent: str, name: str) -> RegisteredTool | None:
        """Return the tool named `name`, even if it is banned, or `None` if `agent` has no grant for it."""
        registered_tool = self.find_tool(name)
        if registered_tool and registered_tool is not self.read_result_tool:
            try:
                permissions.check_grants(self._policy.get_snapshot(), agent, registered_tool.tool.name, None)
            except CallError:
                return None
        return registered_tool

    def redact_arguments(
        self, context: CallContext, arguments: Any, text: str
    ) -> tuple[Any, tuple[str, ...]]:
        """Redact `arguments`, whose JSON is `text`. Also return their secrets, with `context.secrets`."""
        finder = context.registered_tool.secret_arguments if context.has_tool else NAME_BASED_FINDER
        arguments, secrets = finder.extract_secrets(arguments, text)
        secrets = tuple({*context.secrets, *secrets}) if secrets else context.secrets
        return self._secrets.redact_value(arguments, secrets, text), secrets

    def authorize_call(self, context: CallContext) -> list[Grant]:
        """Check the agent's identity, then its grants and bans."""
        call, policy = context.call, self._policy.get_snapshot()
        permissions.check_identity(policy, call.agent, call.conversation)
        if not context.has_tool:
            raise self._build_unknown_tool_error(call, policy)
        permissions.check_bans(policy, call.agent, context.result.tool)
        if self.is_read_result(context):
            return []
        return permissions.check_grants(policy, call.agent, context.result.tool, call.conversation)

    def check_markers(self, context: CallContext) -> None:
        """Refuse a call in which `[secret]` may stand for text that was redacted."""
        if context.has_markers and not (context.has_checked_markers or context.is_unattended):
            markers.check_markers(context, self._handle_resolver.redactions, self._secrets)

    def resolve_references(self, context: CallContext) -> tuple[Any, tuple[str, ...]]:
        """Return the arguments with handles and credential references resolved, and the call's secrets."""
        arguments, credentials = context.arguments, list[str]()
        if self.is_read_result(context):
            return arguments, context.secrets
        if context.has_handles:
            arguments = self._handle_resolver.expand_handles(
                context.call, arguments, self._secrets.exact_results
            )
        if REFERENCE_PREFIX in dump_json(arguments):
            arguments, credentials = self._references.restore_arguments(context, arguments)
        _, secrets = self.redact_arguments(context, arguments, dump_json(arguments))
        return arguments, (*secrets, *credentials)

    def check_schema(self, context: CallContext) -> None:
        """Validate the arguments against the tool's input schema."""
        registered_tool, arguments = context.registered_tool, context.arguments
        try:
            validator = registered_tool.input_validator
        except InputError as error:
            raise CallError("unavailable", "definition", str(error)) from None
        if not validator.is_valid(arguments):
            redacted, _ = self.redact_arguments(context, arguments, dump_json(arguments))
            raise validator.build_error(arguments, redacted)
        if not isinstance(arguments, dict):
            check_executor(registered_tool)
            raise CallError("invalid", "schema:type", "The arguments must be a JSON object.")

    def load_stored_result(self, context: CallContext) -> tuple[Any, bool]:
        """Return the text that a `read_result` call refers to, and whether it is redacted."""
        handle = context.arguments["handle"]
        return self._handle_resolver.read_as_text(handle, context.call.agent)

    def needs_approval(self, context: CallContext) -> bool:
        """Whether the call needs approval; if `context.arguments` is `None`, whether it might."""
        call, registered_tool = context.call, context.registered_tool
        approval = registered_tool.settings.approval
        if isinstance(approval, bool):
            return approval
        if call.is_by_owner:
            return False
        if approval is not None:
            return context.arguments is None or rules.evaluate_rule(approval, _apply_defaults(context))
        standing_approvals = self._policy.get_snapshot().standing_approvals
        return (
            not registered_tool.settings.read_only
            and (call.agent, registered_tool.tool.name, registered_tool.hash) not in standing_approvals
        )

    def is_read_result(self, context: CallContext) -> bool:
        """Whether the call is to the built-in `read_result`."""
        return context.result.tool == _READ_RESULT_NAME and context.registered_tool is self.read_result_tool

    def _build_unknown_tool_error(self, call: Call, policy: PolicySnapshot) -> CallError:
        """Build the error for an unknown tool or version. It suggests only tools that the agent may call."""
        allowed_tools = self.get_allowed_tools(call.agent, call.conversation)
        name, version = call.tool, call.version
        if version is None and name.rpartition("@")[0] in allowed_tools:
            name, _, version = name.rpartition("@")
        if name in allowed_tools and version is not None:
            versions = [
                registered_tool.tool.version
                for registered_tool in self._registry.list_versions()
                if registered_tool.tool.name == name
            ]
            return CallError(
                "invalid", "unknown", f"tool {name!r}: {format_unknown_name('version', version, versions)}"
            )
        smoke_test_error = self._registry.get_smoke_test_error(name)
        if smoke_test_error and permissions.can_call(policy, call.agent, name, call.conversation):
            return CallError("unavailable", "smoke test", f"{name} failed its smoke test: {smoke_test_error}")
        message = format_unknown_name("tool", self._secrets.redact_text(name)[:200], allowed_tools)
        return CallError("invalid", "unknown", message[0].upper() + message[1:])


def confine_paths(context: CallContext) -> Any:
    """Return the arguments with each confined path resolved. One outside its directory raises `CallError`."""
    registered_tool, arguments = context.registered_tool, context.arguments
    for name, directory in registered_tool.confined_directories.items():
        if (path := arguments.get(name, registered_tool.argument_defaults.get(name))) is not None:
            arguments = arguments | {name: confine_path(path, directory, name)}
    return arguments


def enforce_rules(context: CallContext, grants: list[Grant]) -> None:
    """Enforce the argument rules of the tool and of `grants`."""
    call_rules = context.registered_tool.settings.rules
    for grant in grants:
        call_rules += grant.rules
    if call_rules:
        rules.enforce_rules(call_rules, _apply_defaults(context))


def check_executor(registered_tool: RegisteredTool) -> None:
    """Raise `CallError` if `registered_tool` has no executor."""
    if registered_tool.executor is None:
        raise CallError("unavailable", "executor", registered_tool.unavailable_reason)


def _apply_defaults(context: CallContext) -> dict[str, Any]:
    """Return the arguments that a rule is evaluated with. An omitted one has the schema's default."""
    return {**context.registered_tool.argument_defaults, **context.arguments}
