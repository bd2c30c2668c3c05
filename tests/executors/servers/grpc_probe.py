"""Serves probe.proto. Arguments: port, log file, and a key and certificate or a reflection mode.

The mode `bare` has no reflection, and `undescribed` also lists a service that has no descriptor.
"""

import asyncio
import os
import sys
from pathlib import Path

import grpc
from google.protobuf.struct_pb2 import Struct
from grpc_reflection.v1alpha import reflection


class ProbeServicer:
    def __init__(self, messages, port, log_fd):
        self.text_type, self.port, self.log_fd = messages.Text, port, log_fd

    async def RunAction(self, request, context):
        if request.action == "fail":
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "the probe was told to fail")
        if request.action == "crash":
            os._exit(3)
        await asyncio.sleep({"sleep": 0.3, "hang": 600}.get(request.action, 0))
        return self.text_type(text="x" * 17 * 2**20 if request.action == "flood" else request.text)

    async def WriteLog(self, request, _):
        os.write(self.log_fd, f"{request.text}\n".encode())
        await asyncio.sleep(0.02)
        return self.text_type(text=self.port)

    GetPort = WriteLog

    async def StreamLetters(self, request, context):
        for letter in request.text:
            yield self.text_type(text=letter)
        if request.action == "break":
            await context.abort(grpc.StatusCode.UNAVAILABLE, "gone")
        while request.action == "flood":
            yield self.text_type(text="x" * 2**20)
        await asyncio.sleep(600 * (request.action == "hang"))

    async def JoinTexts(self, requests, _):
        return self.text_type(text="+".join([request.text async for request in requests]))

    async def UppercaseTexts(self, requests, _):
        async for request in requests:
            yield self.text_type(text=request.text.upper())

    async def EchoFields(self, request, _):
        return request

    async def GetCallInfo(self, _, context):
        call_info = Struct()
        metadata = {
            key: value.hex() if key.endswith("-bin") else value
            for key, value in context.invocation_metadata()
        }
        call_info.update({"remaining_seconds": context.time_remaining(), "peer": context.peer(), **metadata})
        return call_info

    async def DoubleNumber(self, request, _):
        request.value *= 2
        return request


async def run_server(port, log_path=os.devnull, *options):
    sys.path.append(str(Path(__file__).parent))
    messages, services = grpc.protos_and_services("probe.proto")
    server = grpc.aio.server()
    services.add_ProbeServicer_to_server(
        ProbeServicer(messages, port, os.open(log_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)), server
    )
    if options != ("bare",):
        names = ["probe.Probe", reflection.SERVICE_NAME] + ["legacy.Billing"] * (options == ("undescribed",))
        reflection.enable_server_reflection(names, server)
    if len(options) == 2:
        key_pair = [Path(name).read_bytes() for name in options]  # noqa: ASYNC240
        server.add_secure_port(f"127.0.0.1:{port}", grpc.ssl_server_credentials([key_pair]))
    else:
        server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(run_server(*sys.argv[1:]))
