"""gRPC tools, on real servers."""

import asyncio
import os
import subprocess
from collections import Counter

import pytest

import reachlab as rl
from reachlab.core.errors import InputError
from tests.executors.servers import SERVERS_DIRECTORY, ServerProcess, find_free_port, get_shared_server
from tests.support.specs import assert_error, assert_ok
from tests.support.waiting import wait_until

PROTO = SERVERS_DIRECTORY / "probe.proto"


@pytest.fixture
def address(request):
    return get_shared_server(request, "grpc", lambda: ServerProcess("grpc_probe.py")).address


@pytest.fixture
def call_method(lab, address):
    lab.load(f"grpc://{address}")
    return lambda name, emit=None, **arguments: lab.call(name, arguments, emit=emit)


def test_proto_file_and_reflection_give_same_tools(lab, address):
    reflected_tools = {tool.name: tool for tool in rl.read_tools(f"grpc://{address}")}
    compiled_tools = {tool.name: tool for tool in lab.load(PROTO)}
    assert list(compiled_tools) == list(reflected_tools)
    assert compiled_tools["EchoFields"].input_schema == reflected_tools["EchoFields"].input_schema
    assert compiled_tools["RunAction"].description == "Simulate the requested action."
    assert compiled_tools["RunAction"].parameters["text"] == {
        "type": "string",
        "description": "The text to return.",
    }
    assert "endpoints=" in assert_error(lab.call("RunAction", {}), "unavailable")
    lab.load(PROTO, endpoints=address)
    assert assert_ok(lab.call("RunAction", {"text": "hi"})) == {"text": "hi"}
    lab.grant("GetPort", agent="bot")
    assert lab.call("GetPort", {}, agent="bot").status == "pending"


def test_v1alpha_reflection_fallback_never_fails(address):
    assert all(rl.read_tools(f"grpc://{address}", only="RunAction") for _ in range(25))


def test_every_field_type_round_trips(call_method):
    default_fields = {"small_number": 0, "large": 0, "raw": "", "colour": "RED", "named": {}, "children": []}
    fields = {"small_number": -3, "large": str(2**62 + 1), "raw": "AP8=", "colour": "GREEN"}
    fields |= {"named": {"a": {"text": "b"}}, "children": [default_fields | {"large": 5}], "email": "x"}
    fields |= {"timestamp": "2025-09-01T14:30:00Z", "duration": "1.500s"}
    assert assert_ok(call_method("EchoFields", **fields)) == fields
    assert assert_ok(call_method("DoubleNumber", value=4)) == 8
    for invalid_fields in (
        {"colour": "BLUE"},
        {"raw": "not Base64!"},
        {"email": "a", "phone": "b"},
        {"small_number": 2**40},
        {"children": [{"x": 1}]},
    ):
        assert_error(call_method("EchoFields", **invalid_fields), "invalid")


def test_client_server_and_bidirectional_streams_return_messages(call_method):
    messages, chunks = [{"text": "a"}, {"text": "b"}], []
    assert assert_ok(call_method("JoinTexts", messages=messages)) == {"text": "a+b"}
    assert assert_ok(call_method("StreamLetters", chunks.append, text="ab")) == chunks == messages
    assert assert_ok(call_method("UppercaseTexts", messages=messages)) == [{"text": "A"}, {"text": "B"}]
    assert "16 MiB" in assert_error(call_method("StreamLetters", action="flood"))


def test_chunks_are_emitted_early_and_broken_stream_is_not_retried(lab, address):
    lab.load(f"grpc://{address}", settings={"timeout": 1, "backoff": 0.001})
    for action, status in (("hang", "timeout"), ("break", "error")):
        chunks = []
        assert_error(lab.call("StreamLetters", {"action": action, "text": "ab"}, emit=chunks.append), status)
        assert chunks[:2] == [{"text": "a"}, {"text": "b"}]
    assert len(chunks) == 2


def test_deadline_and_metadata_reach_server_over_shared_connection(lab, address, monkeypatch):
    monkeypatch.setenv("SHOP", "sesame-4471")
    options = {
        "only": "GetCallInfo",
        "metadata": {"Authorization": "Bearer ${SHOP}", "trace-bin": "é"},
        "settings": {"timeout": 20},
    }
    with pytest.raises(InputError, match="'My Key' is not a valid key"):
        lab.load(PROTO, metadata={"My Key": "x"})
    for prefix in "ab":
        lab.load(f"grpc://{address}", prefix=prefix, **options)
    first, second = (lab.call(f"{prefix}GetCallInfo", {}).to_dict()["value"] for prefix in "ab")
    assert 0 < first["remaining_seconds"] < 21
    assert bytes.fromhex(first["trace-bin"]).decode() == "é"
    assert (first["authorization"], first["peer"]) == ("Bearer [secret]", second["peer"])


def test_round_robin_fails_over_when_server_is_killed_under_load(lab, tmp_path):
    log_path = tmp_path / "notes"
    with (
        ServerProcess("grpc_probe.py", log_path) as first_server,
        ServerProcess("grpc_probe.py", log_path, "bare") as second_server,
    ):
        with pytest.raises(InputError, match="does not support reflection"):
            lab.load(f"grpc://{second_server.address}")
        endpoints = [first_server.address, f"127.0.0.1:{find_free_port()}", second_server.address]
        lab.load(PROTO, endpoints=endpoints, settings={"retries": 0, "breaker_failures": 1000})

        def count_calls_per_server():
            return sorted(Counter(assert_ok(lab.call("GetPort", {}))["text"] for _ in range(4)).values())

        wait_until(lambda: count_calls_per_server() == [2, 2])

        async def send_calls(name, caller_index):
            results = []
            for call_index in range(12):
                if (name, caller_index, call_index) == ("WriteLog", 0, 4):
                    first_server.kill()
                results.append(await lab.acall(name, {"text": f"{name}-{caller_index}-{call_index}"}))
            return results

        async def generate_load():
            callers = (
                send_calls(name, caller_index)
                for name in ("GetPort", "WriteLog")
                for caller_index in range(16)
            )
            return [result for results in await asyncio.gather(*callers) for result in results]

        results = asyncio.run(generate_load())
        run_counts = Counter(log_path.read_text().split())
        assert all(result.ok for result in results if result.tool == "GetPort")
        writes = [result for result in results if result.tool == "WriteLog"]
        assert all(
            run_counts[result.arguments["text"]] in ((1,) if result.ok else (0, 1)) for result in writes
        )
        assert all("may or may not" in result.error for result in writes if not result.ok)
        assert count_calls_per_server() == [4]
        first_server.start()
        wait_until(lambda: count_calls_per_server() == [2, 2])


def test_tls_requires_trusted_certificate(lab, tmp_path, program):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=probe -addext".split()  # noqa: SIM905
    options += ["subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([program("openssl"), *options], check=True, capture_output=True)
    with ServerProcess("grpc_probe.py", tmp_path / "notes", key, certificate) as server:
        with pytest.raises(InputError, match="No endpoint can be reached"):
            lab.load(f"grpcs://{server.address}")
        lab.load(f"grpcs://{server.address}", tls=str(certificate))
        assert assert_ok(lab.call("RunAction", {"text": "hi"})) == {"text": "hi"}


def test_proto_compile_error_names_file_and_line(tmp_path):
    (proto := tmp_path / "bad.proto").write_text('syntax = "proto3";\nmessage A { strin a = 1; }')
    with pytest.raises(InputError, match=r"bad\.proto:2:.*strin"):
        rl.read_tools(proto)


def test_service_without_descriptor_is_skipped(lab):
    with ServerProcess("grpc_probe.py", os.devnull, "undescribed") as server:
        with pytest.warns(UserWarning, match=r"service legacy\.Billing is skipped: reflection failed"):
            lab.load(f"grpc://{server.address}")
        assert assert_ok(lab.call("RunAction", {"text": "hi"})) == {"text": "hi"}
        executor = {"kind": "grpc", "endpoints": server.address, "method": "legacy.Billing/Charge"}
        lab.load([{"name": "charge", "executor": executor}])
        assert "legacy.Billing cannot be used" in assert_error(lab.call("charge", {}))
