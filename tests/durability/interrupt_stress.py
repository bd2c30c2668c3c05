"""Interrupt a child process at random times in each entry point, and count leaked resources.

python -m tests.durability.interrupt_stress INTERRUPT_COUNT [SCENARIO ...]
"""

import asyncio
import itertools
import json
import os
import random
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import reachlab as rl
from tests.support.fake_openai_server import FakeOpenAIServer, build_answer, build_tool_call
from tests.support.waiting import wait_until

TIMEOUT_SECONDS = 60
ARGUMENTS = {"number": 1}
_ids = map(str, itertools.count())


def make_cases():
    return [{"query": f"Echo {next(_ids)}", "expected": "echo"} for _ in range(5)]


SCENARIOS = {
    "call": lambda lab, model: lab.call("echo", ARGUMENTS),
    "limited": lambda lab, model: lab.call("limited", ARGUMENTS, request_id=next(_ids)),
    "async_tool": lambda lab, model: lab.call("async_echo", ARGUMENTS),
    "worker": lambda lab, model: lab.call("worker", ARGUMENTS),
    "acall": lambda lab, model: lab.acall(random.choice(["limited", "async_echo"]), ARGUMENTS),
    "submit": lambda lab, model: lab.submit("limited", ARGUMENTS).wait(),
    "approve": lambda lab, model: lab.approve(lab.call("guarded", ARGUMENTS).ticket),
    "run": lambda lab, model: lab.run("Echo 1.", model, show=False),
    "compare": lambda lab, model: lab.compare(make_cases(), model=model, progress=False),
    "calls": lambda lab, model: lab.calls(),
    "load": lambda lab, model: lab.load(text=f"tools: {{ping: Ping {next(_ids)}.}}"),
}


def register_tools(lab):
    def echo(number: int) -> int:
        """Return the number."""
        return number

    async def async_echo(number: int) -> int:
        """Return the number."""
        return number

    lab.tool(echo, read_only=True)
    lab.tool(async_echo, read_only=True, concurrency=1)
    lab.tool(echo, name="limited", read_only=True, concurrency=1, rate_limit="100000/second")
    lab.tool(echo, name="worker", read_only=True, concurrency=1, isolation="process")
    lab.tool(echo, name="guarded", approval=True, concurrency=1)


def reply_to_request(body):
    return (
        build_answer("Done.")
        if body["messages"][-1]["role"] == "tool"
        else build_tool_call("echo", ARGUMENTS)
    )


def count_leaks(lab):
    health = lab.health()
    return {
        "running_calls": len(lab.calls(status="running")),
        "running_runs": len(lab.runs(status="running")),
        "pending_tasks": int((lab.tasks(limit=10**6).status == "PENDING").sum()),
        "pool_slots": int(health.busy.sum() + health.queued.sum()),
        "changed_handlers": int(signal.getsignal(signal.SIGINT) is not signal.default_int_handler),
    }


def run_scenario(name, lab, model, interrupt_count):
    """Write `>` when ready for a SIGINT, and `<` when it has ended the loop."""

    def run_once():
        result = SCENARIOS[name](lab, model)
        return asyncio.run(result) if name == "acall" else result

    def repeat_blocking():
        os.write(1, b">")
        while True:
            run_once()

    async def repeat_async():
        os.write(1, b">")
        while True:
            await SCENARIOS[name](lab, model)

    run_once()
    with ThreadPoolExecutor(1) as other_thread:
        for _ in range(interrupt_count):
            try:
                asyncio.run(repeat_async()) if name == "acall" else repeat_blocking()
            except KeyboardInterrupt:
                os.write(1, b"<")
            # Use another thread, since the main thread could reacquire a reentrant lock that it leaked.
            result = other_thread.submit(run_once).result()
            assert getattr(result, "ok", True), result
    with suppress(TimeoutError):  # The parent asserts on the leak counts printed below.
        wait_until(lambda: not any(count_leaks(lab).values()))
    os.write(1, f"{json.dumps(count_leaks(lab))}\n".encode())


def run_child(directory, interrupt_count, *names):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with FakeOpenAIServer(reply_to_request, record=False) as server:
        for name in names:
            with rl.Lab(Path(directory, name)) as lab:
                register_tools(lab)
                run_scenario(name, lab, server.create_model(), int(interrupt_count))


def read_until(child, terminator, context):
    data = b""
    while not data.endswith(terminator):
        assert select.select([child.stdout], [], [], TIMEOUT_SECONDS)[0], f"the child hung {context}"
        byte = child.stdout.read(1)
        assert byte, f"the child failed {context}"
        data += byte
    return data


def run_stress_test(directory, interrupt_count, names):
    """Yield each scenario's name, leak counts, and interrupt latencies in seconds."""
    command = [sys.executable, "-m", __spec__.name, "--child", str(directory), str(interrupt_count), *names]
    delays = random.Random(0)
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0, cwd=Path(__file__).parents[2]) as child:
        try:
            for name in names:
                latencies = []
                for index in range(interrupt_count):
                    read_until(child, b">", f"before interrupt {index} of {name}")
                    time.sleep(delays.uniform(0.001, 0.02))
                    sent_at = time.perf_counter()
                    child.send_signal(signal.SIGINT)
                    read_until(child, b"<", f"at interrupt {index} of {name}")
                    latencies.append(time.perf_counter() - sent_at)
                yield name, json.loads(read_until(child, b"\n", f"after {name}")), latencies
            assert child.wait(TIMEOUT_SECONDS) == 0
        finally:
            child.kill()


def print_report(interrupt_count, *names):
    leak_count = 0
    with tempfile.TemporaryDirectory() as directory:
        for name, leaks, latencies in run_stress_test(directory, int(interrupt_count), names or [*SCENARIOS]):
            median, maximum = statistics.median(latencies) * 1000, max(latencies) * 1000
            print(f"{name}: stopped in {median:.1f} ms (median), {maximum:.0f} ms (max); {leaks}", flush=True)
            leak_count += sum(leaks.values())
    sys.exit(leak_count > 0)


if __name__ == "__main__":
    run_child(*sys.argv[2:]) if sys.argv[1] == "--child" else print_report(*sys.argv[1:])
