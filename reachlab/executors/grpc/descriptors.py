"""Load a service's method and message descriptors from a .proto file or by server reflection."""

import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from reachlab.core.errors import ToolError, format_unknown_name, require_extra
from reachlab.executors.environment import Environment
from reachlab.executors.grpc.channels import ChannelPool, GrpcTarget, convert_rpc_error

DISCOVERY_TIMEOUT_SECONDS = 30
MAX_FILES = 5000
_INFRASTRUCTURE_PREFIXES = ("grpc.reflection.", "grpc.health.", "grpc.channelz.")


@dataclass(frozen=True)
class ServiceDescription:
    """The file descriptors and methods of one or more services."""

    files: dict[str, Any]
    pool: Any
    methods: dict[str, Any]
    """Method descriptors by full name, such as `shop.Stock/Count`."""
    errors: dict[str, str]
    """For each service whose descriptors are missing or invalid, the reason."""

    @classmethod
    def from_files(
        cls, files: Iterable[Any], service_names: Iterable[str], fetch_errors: Mapping[str, str] = {}
    ) -> ServiceDescription:
        """`fetch_errors` has the reflection error of each service that could not be fetched."""
        files_by_name = {file.name: file for file in files}
        dependencies = {name: file.dependency for name, file in files_by_name.items()}
        try:
            file_names = list(TopologicalSorter(dependencies).static_order())
        except CycleError as error:
            raise ToolError(f"The service's descriptors are invalid: {error}.") from None
        # A separate pool, since two services may define the same name differently.
        pool = descriptor_pool.DescriptorPool()
        reasons = dict(fetch_errors)
        for file in (files_by_name[name] for name in file_names if name in files_by_name):
            try:
                pool.Add(file)
            except TypeError as error:
                full_names = (f"{file.package}.{service.name}".lstrip(".") for service in file.service)
                reasons |= dict.fromkeys(full_names, f"its descriptors are incomplete or invalid: {error}")
        methods: dict[str, Any] = {}
        errors: dict[str, str] = {}
        for name in service_names:
            try:
                methods |= {
                    f"{name}/{method.name}": method for method in pool.FindServiceByName(name).methods
                }
            except KeyError:
                errors[name] = reasons.get(name, "the server sent no descriptor for it")
        return cls(files_by_name, pool, methods, errors)

    def get_method(self, name: str) -> Any:
        path = name.removeprefix("/")
        if reason := self.errors.get(service_name := path.partition("/")[0]):
            raise ToolError(f"The service {service_name} cannot be used: {reason}.")
        if (method := self.methods.get(path)) is None:
            raise ToolError(format_unknown_name("method", name, self.methods))
        return method


def compile_proto(target: GrpcTarget, directory: Path, *, refresh: bool = False) -> ServiceDescription:
    """Compile `target.proto`. The result is cached for all its tools; `refresh` clears the cache."""
    path = (directory / Path(target.proto or "").expanduser()).resolve()
    if not path.is_file():
        raise ToolError(f"There is no file {str(path)!r}.")
    if refresh:  # An imported file may have changed.
        _run_protoc.cache_clear()
    return _run_protoc(
        path,
        path.stat().st_mtime_ns,
        tuple((directory / include_path).resolve() for include_path in target.include),
    )


@lru_cache(maxsize=32)
def _run_protoc(path: Path, _mtime_ns: int, include_paths: Sequence[Path]) -> ServiceDescription:
    with require_extra("grpc"):
        import grpc_tools  # noqa: F401

    with tempfile.TemporaryDirectory() as temporary_directory:
        output_path = Path(temporary_directory) / "descriptors"
        options = [f"--proto_path={directory}" for directory in (*include_paths, path.parent)]
        options += ["--include_imports", "--include_source_info", f"--descriptor_set_out={output_path}"]
        # Run protoc in a subprocess, since it writes its diagnostics directly to stderr.
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", *options, str(path)]
        try:
            process = subprocess.run(
                command, capture_output=True, timeout=DISCOVERY_TIMEOUT_SECONDS, check=False
            )
        except subprocess.TimeoutExpired:
            raise ToolError(f"{path.name} did not compile within {DISCOVERY_TIMEOUT_SECONDS} s.") from None
        if process.returncode:
            stderr = process.stderr.decode(errors="replace").strip()[:1500]
            hint = " List its import directories in `include`." if "not found" in stderr else ""
            raise ToolError(f"{path.name} does not compile: {stderr}{hint}")
        files = descriptor_pb2.FileDescriptorSet.FromString(output_path.read_bytes()).file
    main_file = files[-1]
    return ServiceDescription.from_files(
        files, [f"{main_file.package}.{service.name}".lstrip(".") for service in main_file.service]
    )


async def fetch_description(
    channels: ChannelPool, target: GrpcTarget, environment: Environment
) -> ServiceDescription:
    """Fetch descriptors by server reflection. The v1 and v1alpha protocols differ only in name."""
    channel = await channels.select_channel()
    for version in ("v1", "v1alpha"):
        # Send one request per call: after a write to a stream that the server has rejected, grpc.aio reports
        # INTERNAL instead of the server's UNIMPLEMENTED.
        call = channel.unary_stream(
            f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
            ServerReflectionRequest.SerializeToString,
            ServerReflectionResponse.FromString,
        )
        try:
            return await _query_reflection(call, target.build_metadata(environment))
        except grpc.aio.AioRpcError as error:
            if error.code() is not grpc.StatusCode.UNIMPLEMENTED:
                raise convert_rpc_error(error, environment) from None
    raise ToolError("The server does not support reflection. Set `proto` to the path of its .proto file.")


async def _query_reflection(call: Any, metadata: Any) -> ServiceDescription:
    errors: dict[str, str] = {}

    async def send_requests(field: str, names: Iterable[str]) -> list[Any]:
        replies = []
        for name in names:
            request = ServerReflectionRequest(**{field: name})
            try:
                async for reply in call(request, metadata=metadata, timeout=DISCOVERY_TIMEOUT_SECONDS):
                    if reply.HasField("error_response"):
                        errors[name] = f"reflection failed: {reply.error_response.error_message[:300]}"
                    else:
                        replies.append(reply)
            except grpc.aio.AioRpcError as error:  # Some servers report a missing symbol as the RPC's status.
                if error.code() is not grpc.StatusCode.NOT_FOUND:
                    raise
                errors[name] = "reflection failed: not found"
        if "*" in errors:
            raise ToolError(f"The server's {errors['*']}")
        return replies

    listed_services = [
        service
        for reply in await send_requests("list_services", ["*"])
        for service in reply.list_services_response.service
    ]
    service_names = [
        service.name for service in listed_services if not service.name.startswith(_INFRASTRUCTURE_PREFIXES)
    ]
    files: dict[str, Any] = {}
    field, pending_names, requested_names = "file_containing_symbol", set(service_names), set()
    while pending_names and len(files) < MAX_FILES:
        for reply in await send_requests(field, pending_names):
            for data in reply.file_descriptor_response.file_descriptor_proto:
                file = descriptor_pb2.FileDescriptorProto.FromString(data)
                files[file.name] = file
        requested_names |= pending_names
        dependencies = {name for file in files.values() for name in file.dependency}
        field, pending_names = "file_by_filename", dependencies - files.keys() - requested_names
    return ServiceDescription.from_files(files.values(), service_names, errors)
