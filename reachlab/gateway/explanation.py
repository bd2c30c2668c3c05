"""Explain why a call would be allowed or denied, without executing it."""

from dataclasses import asdict, dataclass
from typing import Any

from reachlab.gateway.call import Call, CallError
from reachlab.gateway.call_context import CallContext
from reachlab.gateway.checks.admission import check_executor
from reachlab.gateway.pipeline import CallPipeline


@dataclass(frozen=True)
class Explanation:
    """The result of each check, up to the first failure. Truthy if the call would run or be pending."""

    agent: str
    tool: str
    status: str
    """`ok`, `pending`, or the status of the failed check."""
    checks: dict[str, str]

    def __bool__(self) -> bool:
        return self.status in ("ok", "pending")

    def to_dict(self) -> dict[str, Any]:
        """The explanation as JSON values."""
        return asdict(self)


def explain_call(pipeline: CallPipeline, call: Call) -> Explanation:
    """Run the gateway's checks on `call`. If `call.arguments` is `None`, skip the argument checks."""
    context = pipeline.create_context(call)
    checks: dict[str, str] = {}
    try:
        pipeline.read_arguments(context)
        grants, registered_tool = pipeline.checker.authorize_call(context), context.registered_tool
        checks["grant"] = "; ".join(map(str, grants)) + "." if grants else "None is needed."
        rules = [*registered_tool.settings.rules, *(rule for grant in grants for rule in grant.rules)]
        rules += [
            f"{name} stays inside {directory}"
            for name, directory in registered_tool.confined_directories.items()
        ]
        if call.arguments is not None:
            pipeline.validate_arguments(context)
            checks["schema"] = "The arguments fit."
            pipeline.apply_rules(context, grants)
        needs_approval = pipeline.checker.needs_approval(context)
        rules_prefix = "The arguments must meet" if call.arguments is None else "The arguments meet"
        checks["rules"] = f"{rules_prefix}: {'; '.join(rules)}" if rules else "There are none."
        check_executor(registered_tool)
        limits = pipeline.rate_limiter.find_limits(call.agent, registered_tool)
        pipeline.rate_limiter.check_limits(limits)
        checks["limits"] = (
            f"The call is within {', '.join(limit.rate for limit in limits)}."
            if limits
            else "There are none."
        )
        checks["approval"] = _describe_approval(context, needs_approval)
        if registered_tool.breaker.state == "open":
            raise CallError("unavailable", "breaker", "The circuit breaker is open after repeated failures.")
        status = "pending" if needs_approval else "ok"
    except CallError as error:
        status = error.status
        checks[error.cause.partition(":")[0]] = pipeline.call_log.redact_text(str(error), context.secrets)
    return Explanation(call.agent, context.result.tool, status, checks)


def _describe_approval(context: CallContext, needs_approval: bool) -> str:
    call, settings = context.call, context.registered_tool.settings
    if isinstance(settings.approval, bool):
        return (
            f"{'Needed' if settings.approval else 'Not needed'}: the tool has approval={settings.approval}."
        )
    if call.is_by_owner:
        return "Not needed for the owner's own call."
    if settings.approval:
        return f"Needed when: {settings.approval}"
    if needs_approval:
        return "Needed: the tool is not read-only."
    return f"Not needed: the tool {'is read-only' if settings.read_only else 'has a standing approval'}."
