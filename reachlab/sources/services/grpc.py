"""Build a tool for each method of a gRPC service, from its .proto file or by server reflection."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reachlab.core.background_loop import run_blocking
from reachlab.core.errors import InputError, ToolError
from reachlab.core.schema_references import Schema
from reachlab.core.tool import Tool
from reachlab.executors.environment import Environment
from reachlab.executors.grpc.channels import ChannelPool, GrpcTarget
from reachlab.executors.grpc.descriptors import (
    DISCOVERY_TIMEOUT_SECONDS,
    ServiceDescription,
    compile_proto,
    fetch_description,
)
from reachlab.executors.grpc.executor import get_payload_argument
from reachlab.sources.services.grpc_schemas import MessageSchema, extract_comments
from reachlab.sources.services.options import ServiceOptions, make_unique_name
from reachlab.sources.tools.definitions import emit_source_warning


class _GrpcOptions(GrpcTarget, ServiceOptions):
    pass


def read_grpc(fields: Mapping[str, Any], origin: Path | None, location: str) -> list[Tool]:
    """Return a tool for each selected method of the service. No method is called."""
    service = _GrpcOptions.parse_fields(fields, location)
    directory = origin.parent if origin else Path.cwd()
    try:
        description = (
            compile_proto(service, directory, refresh=True)
            if service.proto
            else run_blocking(_reflect_service(service, directory))
        )
    except ToolError as error:
        raise InputError(f"{location}: {error}") from None
    except TimeoutError:
        raise InputError(
            f"{location}: the server did not answer within {DISCOVERY_TIMEOUT_SECONDS} s."
        ) from None
    errors = [
        f"The service {name} is skipped: {reason.rstrip('.')}. Load its .proto file instead."
        for name, reason in description.errors.items()
    ]
    if not description.methods:
        raise InputError(" ".join([f"{location} has no service with a method.", *errors]))
    for message in errors:
        emit_source_warning(f"{location}: {message}")
    name_counts = Counter(method.name for method in description.methods.values())
    paths_by_name: dict[str, str] = {}
    for path, method in description.methods.items():
        name = (
            method.name
            if name_counts[method.name] == 1
            else f"{method.containing_service.name}_{method.name}"
        )
        paths_by_name[make_unique_name(name, paths_by_name)] = path
    service.check_only(paths_by_name, location)
    comments = extract_comments(description.files.values())
    connection_options = service.model_dump(include=set(GrpcTarget.model_fields), exclude_defaults=True)
    return [
        Tool(
            name=service.prefix + name,
            description=comments.get(method.full_name) or f"Call {path}.",
            input_schema=_build_input_schema(method, comments),
            # NO_SIDE_EFFECTS and IDEMPOTENT both allow a retry. Neither skips approval.
            settings=service.build_settings(idempotent=bool(method.GetOptions().idempotency_level)),
            executor={"kind": "grpc", "method": path, **connection_options},
            origin=origin,
        )
        for name, path in paths_by_name.items()
        if service.is_selected(name) and (method := description.methods[path])
    ]


async def _reflect_service(target: GrpcTarget, directory: Path) -> ServiceDescription:
    environment = Environment()
    channels = ChannelPool(target.resolve_addresses(environment), target.tls, directory)
    try:
        async with asyncio.timeout(DISCOVERY_TIMEOUT_SECONDS):
            return await fetch_description(channels, target, environment)
    finally:
        await channels.close()


def _build_input_schema(method: Any, comments: dict[str, str]) -> Schema:
    message = MessageSchema(method.input_type, comments)
    schema = message.schema
    if method.client_streaming:
        schema = {"type": "array", "items": schema, "description": "The messages to send, in order."}
    if name := get_payload_argument(method):
        schema = {
            "type": "object",
            "properties": {name: schema},
            "required": [name],
            "additionalProperties": False,
        }
    return schema | {"$defs": message.definitions} if message.definitions else schema
