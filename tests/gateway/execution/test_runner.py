import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import reachlab as rl
from tests.support.waiting import wait_until


@pytest.fixture(params=["call", "acall"])
def call_tool(request, lab):
    return (
        lab.call
        if request.param == "call"
        else lambda *args, **options: asyncio.run(lab.acall(*args, **options))
    )


@pytest.fixture
def release_event():
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def register_flaky_tool(lab):
    """Registers a tool that raises each of `errors` in turn, then succeeds. Returns its list of attempts."""

    def register_tool(errors, **settings):
        attempts = []

        @lab.tool(backoff=0.001, **settings)
        def run_flaky(items: list[int] = ()):
            attempts.append(list(items))
            if items:
                items.clear()
            if errors:
                raise errors.pop(0)
            return "succeeded"

        return attempts

    return register_tool


@pytest.mark.parametrize("error", [ValueError("x"), SystemExit(3), StopIteration(), asyncio.CancelledError()])
def test_any_tool_exception_gives_error_status(lab, call_tool, error):
    @lab.tool
    def raise_sync():
        raise error

    @lab.tool
    async def raise_async():
        await asyncio.sleep(0)
        raise error

    assert [call_tool(name).status for name in ("raise_sync", "raise_async")] == ["error", "error"]


def test_timeout_applies_to_sync_and_async_tools(lab, call_tool, release_event):
    @lab.tool(timeout=0.05)
    def block_thread():
        release_event.wait()

    @lab.tool(timeout=0.05)
    async def ignore_cancellation():
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            return "partial"

    @lab.tool
    async def return_promptly():
        await asyncio.sleep(0.001)
        return 1

    tool_names = ("block_thread", "ignore_cancellation", "return_promptly")
    assert [call_tool(name).status for name in tool_names] == ["timeout", "timeout", "ok"]


def test_blocked_thread_does_not_delay_exit(tmp_path):
    code = """if True:
        import sys, time, reachlab
        lab = reachlab.Lab(sys.argv[1])
        lab.tool(lambda: time.sleep(600), name="block_thread", timeout=0.05)
        print(lab.call("block_thread").status)"""
    assert (
        subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True, timeout=120) == "timeout\n"
    )


def test_only_transient_errors_of_idempotent_tools_are_retried(call_tool, register_flaky_tool):
    attempts = register_flaky_tool([rl.TransientError("busy"), ConnectionResetError()], idempotent=True)
    result = call_tool("run_flaky", {"items": [1]})
    assert (result.value, result.attempts, attempts, result.arguments) == (
        "succeeded",
        3,
        [[1]] * 3,
        {"items": [1]},
    )
    for error, settings in [
        (rl.TransientError(), {}),
        (TimeoutError(), {}),
        (KeyError(), {"read_only": True}),
    ]:
        attempts = register_flaky_tool([error], **settings)
        assert not call_tool("run_flaky").ok
        assert len(attempts) == 1


def test_short_retry_after_is_awaited_and_long_one_is_returned(lab, register_flaky_tool):
    register_flaky_tool([rl.TransientError("busy", retry_after=0.2)], read_only=True)
    result = lab.call("run_flaky")
    assert (result.value, result.attempts, result.execution_ms >= 200) == ("succeeded", 2, True)
    register_flaky_tool([rl.TransientError("busy", retry_after=3600)], read_only=True)
    result = lab.call("run_flaky")
    assert (result.status, result.attempts, result.retry_after) == ("error", 1, 3600)


def test_retries_count_against_vendor_limit(lab, register_flaky_tool):
    lab.limit("2/hour", vendor="acme")
    register_flaky_tool([rl.TransientError("busy")] * 9, read_only=True, retries=8, vendor="acme")
    assert lab.call("run_flaky").attempts == 2


def test_circuit_breaker_opens_probes_and_closes(lab, register_flaky_tool):
    attempts = register_flaky_tool([rl.TransientError("down")] * 3, breaker_failures=2, breaker_seconds=10)
    now = 0
    lab._registry.find_version("run_flaky").breaker._clock = lambda: now
    observed = []
    for now in (0, 1, 2, 11, 12, 21, 22):  # noqa: B007
        observed.append((lab.call("run_flaky").status, lab._registry.get_health()[0].state))
    down, healthy = ("unavailable", "down"), ("ok", "healthy")
    assert observed == [
        ("error", "degraded"),
        ("error", "down"),
        down,
        ("error", "down"),
        down,
        healthy,
        healthy,
    ]
    assert len(attempts) == 5


def test_fallback_is_marked_logged_and_replayed(lab, register_flaky_tool, read_log):
    register_flaky_tool([rl.TransientError("down")], read_only=True, retries=0, fallback={"value": "stale"})
    first, repeated = (lab.call("run_flaky", request_id="r") for _ in range(2))
    assert (first.value, repeated.value, repeated.fallback) == ("stale", "stale", first.fallback)
    assert "fallback" in lab._gateway.format_result_text(first)
    assert [(row["status"], row["fallback"]) for row in read_log()] == [("error", 0), ("ok", 1), ("ok", 0)]


def test_fallback_tool_needs_grant_and_approval(lab, register_flaky_tool):
    register_flaky_tool([rl.TransientError("down")] * 3, read_only=True, retries=0, fallback="backup")
    lab.tool(lambda: "backup", name="backup")
    lab.grant("run_flaky", "bot")
    assert "no grant for backup" in lab.call("run_flaky", agent="bot").error
    lab.grant("backup", "bot")
    assert "needs approval" in lab.call("run_flaky", agent="bot").error
    assert lab.call("run_flaky").value == "backup"


def test_fallback_is_skipped_if_call_may_have_taken_effect(lab, register_flaky_tool):
    register_flaky_tool([TimeoutError()], fallback={"value": 0}, breaker_failures=1)
    assert lab.call("run_flaky").status == "timeout"
    assert lab.call("run_flaky").fallback


def test_concurrency_limit_applies_across_threads_and_loops(lab, call_tool, release_event, read_log):
    entered = []
    lab.tool(lambda: entered.append(1) or release_event.wait(), name="slow", concurrency=2, approval=False)
    lab.grant("slow", "bot")
    with ThreadPoolExecutor(5) as thread_pool:
        results = thread_pool.map(lambda _: call_tool("slow", agent="bot"), range(5))
        wait_until(lambda: lab._registry.get_health()[0].queued == 3 and len(entered) == 2)
        lab.ban("slow")
        release_event.set()
        assert sorted(result.status for result in results) == ["denied"] * 3 + ["ok"] * 2
    assert (len(entered), lab.health().busy[0]) == (2, 0)
    assert sum(row["queue_ms"] > 0 for row in read_log()) == 3


def test_timed_out_thread_keeps_its_slot(lab, release_event):
    lab.tool(lambda: release_event.wait(), name="slow", concurrency=1, timeout=0.05)
    assert [lab.call("slow").status for _ in range(2)] == ["timeout", "unavailable"]
    release_event.set()
    wait_until(lambda: lab._registry.get_health()[0].busy == 0)


def test_cancelled_call_is_logged_and_releases_its_slot(lab, read_log):
    @lab.tool(concurrency=1)
    async def sleep_long():
        await asyncio.sleep(60)

    async def cancel_two_calls():
        tasks = [asyncio.create_task(lab.acall("sleep_long")) for _ in range(2)]
        await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        return [task.cancelled() for task in tasks]

    assert asyncio.run(cancel_two_calls()) == [True, True]
    assert [(row["cause"], row["attempts"]) for row in read_log()] == [("cancelled", 1), ("cancelled", 0)]
    assert lab._registry.get_health()[0].busy == 0


def test_generator_tool_streams_redacted_chunks(lab, call_tool):
    @lab.tool
    def stream_text():
        yield from ("the", "magic word")

    lab.secret("magic")
    chunks = []
    assert call_tool("stream_text", emit=chunks.append).value == ["the", "magic word"]
    assert chunks == ["the", "[secret] word"]


def test_tool_error_degrades_health_but_does_not_open_breaker(lab):
    lab.tool(lambda n: 1 / n, name="invert", breaker_failures=1)
    observed = [(lab.call("invert", {"n": n}).status, lab.health().state[0]) for n in (0, 0, 1)]
    assert observed == [("error", "degraded"), ("error", "degraded"), ("ok", "healthy")]
