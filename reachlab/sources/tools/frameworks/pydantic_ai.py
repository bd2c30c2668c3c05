"""Read pydantic-ai's tools, toolsets and agents."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import uuid4

import pydantic_ai
from pydantic import ValidationError
from pydantic_ai import (
    Agent,
    ModelRequest,
    ModelResponse,
    ModelRetry,
    RunContext,
    RunUsage,
    TextPart,
    ToolReturn,
)
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.models import Model, ModelRequestParameters, infer_model_profile
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import AgentInfo, FunctionModel
from pydantic_ai.profiles.openai import OpenAIJsonSchemaTransformer
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, ApprovalRequiredToolset, ExternalToolset, FunctionToolset

from reachlab.core.background_loop import run_blocking
from reachlab.core.errors import InputError, ToolError
from reachlab.core.jsonable import dump_json
from reachlab.core.tool import Tool
from reachlab.executors.errors import ArgumentError
from reachlab.executors.python.framework_function import FrameworkFunction, FrameworkSource
from reachlab.executors.python.signature import get_parameters, resolve_hint
from reachlab.sources.tools.definitions import emit_source_warning
from reachlab.sources.tools.frameworks.conversion import build_framework_tool

_DEPS_HINT = "`with agent.override(deps=...): lab.load(agent)`"


@dataclass
class _FirstStep:
    """The state of a run when it sends its first request."""

    parameters: ModelRequestParameters
    toolset: AbstractToolset[Any]
    tools: Mapping[str, Any]
    deps: Any
    model: Model


def read_object(value: Any) -> Iterator[Any]:
    """Yield the tools of the first request that an agent with `value` would send."""
    if isinstance(value, ToolDefinition):
        value = ExternalToolset([value])
    elif isinstance(value, pydantic_ai.Tool):
        value = FunctionToolset([value])
    agent = value if isinstance(value, AbstractAgent) else Agent(toolsets=[value])
    try:
        step = run_blocking(_record_first_step(agent))
    except (AttributeError, TypeError) as error:
        raise InputError(f"{error}. If its tool list depends on deps, load it in {_DEPS_HINT}.") from error
    definitions = step.parameters.declared_tool_defs
    _warn_about_hidden_tools(agent, [step.tools[name] for name in definitions if name in step.tools])
    for definition in definitions.values():
        yield _convert_tool(definition, step)
    yield from ({"type": native_tool.kind} for native_tool in step.parameters.native_tools)


async def _record_first_step(agent: AbstractAgent[Any, Any]) -> _FirstStep:
    """Run `agent` up to its first request, on a local model that prepares tools as the agent's does."""
    requests: list[ModelRequestParameters] = []

    async def record_request(_: Any, info: AgentInfo) -> ModelResponse:
        requests.append(info.model_request_parameters)
        return ModelResponse([TextPart("")])

    model = agent.model
    while isinstance(model, FallbackModel):
        model = model.models[0]
    if isinstance(model, Model):
        profile = model.profile
    else:
        profile = (
            infer_model_profile(model) if model else {"json_schema_transformer": OpenAIJsonSchemaTransformer}
        )
    recorder = FunctionModel(
        record_request, model_name=model if isinstance(model, str) else None, profile=profile
    )
    if isinstance(model, Model):
        recorder.prepare_request = model.prepare_request  # type: ignore[method-assign]
    # Instruction functions often need deps. With a history, a run skips system prompt functions too.
    history = [ModelRequest.user_text_prompt("")]
    with agent.override(model=recorder, instructions=""):
        async with agent.iter(message_history=history, infer_name=False) as run:
            async for _ in run:
                if requests:
                    manager, deps = run.ctx.deps.tool_manager, run.ctx.deps.user_deps
                    return _FirstStep(requests[0], manager.toolset, manager.tools or {}, deps, recorder)
    raise InputError("its run ended before any request to a model. Pass its toolsets.")


def _warn_about_hidden_tools(agent: AbstractAgent[Any, Any], offered_tools: list[Any]) -> None:
    leaves: list[AbstractToolset[Any]] = []
    for toolset in agent.toolsets:
        toolset.apply(leaves.append)
    offered_ids = {id(_find_function_schema(tool)) for tool in offered_tools}
    if names := [
        repr(name)
        for leaf in leaves
        if isinstance(leaf, FunctionToolset)
        for name, tool in leaf.tools.items()
        if id(tool.function_schema) not in offered_ids
    ]:
        emit_source_warning(
            f"These tools are skipped, since pydantic-ai omits them from its first request: "
            f"{', '.join(names)}. If that depends on deps, load the agent in {_DEPS_HINT}."
        )


def _convert_tool(definition: ToolDefinition, step: _FirstStep) -> Tool:
    if definition.defer_loading:
        emit_source_warning(f"tool {definition.name!r}: defer_loading is not sent to the model.")
    fields = {
        "name": definition.name,
        "description": definition.description,
        "parameters": definition.parameters_json_schema,
        "strict": definition.strict or None,
    }
    if definition.kind not in ("function", "unapproved"):  # An output tool, or one that the caller runs.
        return build_framework_tool(fields, None)
    tool = step.tools[definition.name]
    function_schema = _find_function_schema(tool)
    needs_approval = definition.kind == "unapproved" or _is_wrapped_for_approval(tool)

    async def call_tool(arguments: dict[str, Any]) -> Any:
        context = RunContext(
            deps=step.deps,
            model=step.model,
            usage=RunUsage(),
            tool_name=definition.name,
            tool_call_id=uuid4().hex,
            tool_call_approved=needs_approval,  # The gateway has obtained the approval.
        )
        try:
            validated = tool.args_validator.validate_json(dump_json(arguments))
        except ValidationError as error:
            raise ArgumentError(str(error)) from None
        try:
            if tool.args_validator_func and inspect.isawaitable(
                validation := tool.args_validator_func(context, **validated)
            ):
                await validation
            result = await step.toolset.call_tool(definition.name, validated, context, tool)
        except ModelRetry as error:
            raise ToolError(error.message) from None
        # A `ToolReturn`'s metadata is not for the model.
        if isinstance(result, ToolReturn):
            return [result.return_value, result.content] if result.content else result.return_value
        return result

    needs_context = step.deps is None and (
        tool.args_validator_func or getattr(function_schema, "takes_ctx", False)
    )
    function = FrameworkFunction(
        call_tool,
        _build_source(function_schema) if function_schema else FrameworkSource(),
        required_context=f"pydantic-ai's RunContext (to supply deps, load it in {_DEPS_HINT})"
        if needs_context
        else None,
    )
    return build_framework_tool(fields, function, needs_approval=needs_approval, timeout=definition.timeout)


def _iter_layers(tool: Any) -> Iterator[Any]:
    """Yield `tool`, and the tool inside it for each `CombinedToolset` that it passed through."""
    while tool is not None:
        yield tool
        tool = getattr(tool, "source_tool", None)


def _find_function_schema(tool: Any) -> Any:
    *_, innermost_tool = _iter_layers(tool)
    return getattr(getattr(innermost_tool, "call_func", None), "__self__", None)


def _is_wrapped_for_approval(tool: Any) -> bool:
    for layer in _iter_layers(tool):
        toolset = getattr(layer, "source_toolset", None)
        while toolset is not None:
            if isinstance(toolset, ApprovalRequiredToolset):
                return True
            toolset = getattr(toolset, "wrapped", None)
    return False


def _build_source(function_schema: Any) -> FrameworkSource:
    function, explicit_schema = function_schema.function, None
    if name := function_schema.single_arg_name:  # The fields of a sole model parameter are the parameters.
        explicit_schema = resolve_hint(function, get_parameters(function)[name].annotation)
    elif not function_schema.parameter_fields:
        explicit_schema = function_schema.json_schema
    return FrameworkSource(function, partial(_build_definition, function_schema.takes_ctx), explicit_schema)


def _build_definition(
    takes_context: bool, function: Callable[..., Any], options: Mapping[str, Any]
) -> tuple[str | None, dict[str, Any]]:
    docstring_format = options.get("docstring_format", "auto")
    tool = pydantic_ai.Tool(function, takes_ctx=takes_context, docstring_format=docstring_format)
    return tool.description, tool.function_schema.json_schema
