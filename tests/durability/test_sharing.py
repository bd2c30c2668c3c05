"""Concurrent use of one lab by two kernels and a server."""

import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import reachlab as rl
from tests.support.fake_openai_server import FakeOpenAIServer, build_tool_call
from tests.support.server_clients import create_rest_client, start_server_process

ROUND_COUNT = 12
SPEC = """
tools:
  - {name: pay, description: Pay., approval: false, isolation: none,
     executor: {kind: python, function: "effect_tools:record_effect"}}
  - {name: mail, description: Mail., isolation: none,
     executor: {kind: python, function: "effect_tools:record_effect"}}
agents: {bot: [pay, mail]}
"""
TOOL_SOURCE = """
import pathlib
def record_effect(name):
    with pathlib.Path(__file__).with_name("effects").open("a") as effects:
        effects.write(name + " ")
    return name
"""
KERNEL_SOURCE = """
import sys, reachlab as rl
kernel_name, directory, spec, provider_url = sys.argv[1:]
with rl.Lab(directory) as lab:
    lab.load(spec)
    cases = [{"query": f"Pay {number}.", "expected": "pay"} for number in range(20)]
    assert lab.compare(cases, model=rl.Model("openai:a", base_url=provider_url)).summary.accuracy[0] == 1
    for line in sys.stdin:
        index, ticket = line.split()
        assert lab.approve(ticket).value == f"mail{index}"
        assert lab.call("pay", {"name": f"same{index}"}, "bot", index).value == f"same{index}"
        assert lab.submit("pay", {"name": f"{kernel_name}{index}"}).wait().status == "SUCCEEDED"
        lab.grant("pay", f"{kernel_name}{index}")
        lab.prune("1d"), lab.calls()
        print("done", flush=True)
"""


def test_each_effect_happens_once_and_each_call_is_logged(tmp_path):
    (spec := tmp_path / "spec.yaml").write_text(SPEC)
    (tmp_path / "effect_tools.py").write_text(TOOL_SOURCE)
    directory = tmp_path / "lab"
    with ExitStack() as stack:
        provider = stack.enter_context(FakeOpenAIServer(build_tool_call("pay")))
        command = [sys.executable, "-W", "error", "-c", KERNEL_SOURCE]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        kernels = [
            stack.enter_context(
                subprocess.Popen([*command, kernel_name, directory, spec, provider.url], **pipes)
            )
            for kernel_name in ("one", "two")
        ]
        _, url = stack.enter_context(start_server_process(spec, directory))
        lab = stack.enter_context(rl.Lab(directory))
        client = stack.enter_context(create_rest_client(url, lab.token("bot")))
        for index in range(ROUND_COUNT):
            ticket = client.post("/v1/tools/mail", json={"name": f"mail{index}"}).json()["ticket"]
            for kernel in kernels:
                print(index, ticket, file=kernel.stdin, flush=True)
            response = client.post(
                "/v1/tools/pay", json={"name": f"same{index}"}, headers={"idempotency-key": str(index)}
            )
            assert response.json()["value"] == f"same{index}"
            assert [kernel.stdout.readline() for kernel in kernels] == ["done\n"] * 2
        calls = lab.calls()
    assert [kernel.returncode for kernel in kernels] == [0, 0]
    expected = Counter(
        f"{name}{index}" for name in ("mail", "same", "one", "two") for index in range(ROUND_COUNT)
    )
    assert Counter((tmp_path / "effects").read_text().split()) == expected
    assert (len(calls), set(calls.status)) == (6 * ROUND_COUNT, {"ok"})


@pytest.mark.parametrize("attempt", range(5))
def test_concurrent_lab_creation_shares_one_database(tmp_path, attempt):
    barrier = threading.Barrier(6)

    def create_lab(_):
        barrier.wait()
        with rl.Lab(tmp_path / "lab") as lab:
            return lab.call("missing").id

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(create_lab, range(6))) == [1, 2, 3, 4, 5, 6]
