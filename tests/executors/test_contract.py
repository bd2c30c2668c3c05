"""The contract that every executor kind satisfies, tested through the gateway."""

import asyncio

import pytest

import reachlab as rl
from tests.executors.subjects import discover_subjects
from tests.support.processes import list_descendants, wait_for_exit
from tests.support.waiting import wait_until


@pytest.fixture(params=discover_subjects(), ids=lambda subject_type: subject_type.name)
def subject(request, tmp_path):
    directory = tmp_path / "spec"
    directory.mkdir()
    subject = request.param(directory, request)
    with subject.cleanup:
        subject.set_up()
        yield subject


@pytest.fixture
def lab(subject, tmp_path):
    with rl.Lab(tmp_path / "lab") as lab:
        yield lab


def register_or_skip(lab, subject, action, **settings):
    if action in subject.skip_reasons:
        pytest.skip(subject.skip_reasons[action])
    subject.register_tool(lab, **{"timeout": 60, "retries": 0, **settings})


def assert_echo_succeeds(lab, subject, text="still here"):
    result = lab.call(*subject.build_call("echo", text))
    assert result.status == "ok", result.error
    assert subject.extract_text(result.value) == text


async def start_hanging_call(lab, subject):
    """Start a call that never returns, and return its task."""
    await lab.acall(*subject.build_call("echo"))
    call = asyncio.ensure_future(lab.acall(*subject.build_call("hang")))
    await asyncio.sleep(0.2)
    assert not call.done(), call.result()
    return call


def test_result_round_trips_unchanged(lab, subject):
    register_or_skip(lab, subject, "echo")
    for text in (
        "hello",
        "naïve 汉字 🙂",
        "a 'b' \"c\" $(d) `e`; %s {f} \\ &g=h\nnext line",
        "long " * 400 + "end",
    ):
        assert_echo_succeeds(lab, subject, text)


def test_tool_error_includes_cause(lab, subject):
    register_or_skip(lab, subject, "fail")
    result = lab.call(*subject.build_call("fail"))
    assert result.status == "error"
    assert subject.failure_message in result.error
    assert_echo_succeeds(lab, subject)


def test_hanging_call_times_out(lab, subject):
    register_or_skip(lab, subject, "hang", timeout=1)
    assert lab.call(*subject.build_call("hang")).status == "timeout"
    assert_echo_succeeds(lab, subject)


def test_tool_is_usable_after_cancelled_call(lab, subject):
    register_or_skip(lab, subject, "hang", concurrency=2)

    async def cancel_call():
        call = await start_hanging_call(lab, subject)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call

    asyncio.run(cancel_call())
    assert_echo_succeeds(lab, subject)


def test_oversized_output_is_an_error(lab, subject):
    register_or_skip(lab, subject, "flood")
    result = lab.call(*subject.build_call("flood"))
    assert result.status == "error"
    assert "16 M" in result.error
    assert len(result.error) < 5000
    assert_echo_succeeds(lab, subject)


def test_concurrent_calls_each_get_their_own_result(lab, subject):
    register_or_skip(lab, subject, "sleep", concurrency=3)
    texts = [f"call {index}" for index in range(6)]

    async def call_concurrently():
        return await asyncio.gather(*(lab.acall(*subject.build_call("sleep", text)) for text in texts))

    results = asyncio.run(call_concurrently())
    assert [result.error for result in results] == [None] * len(texts)
    assert [subject.extract_text(result.value) for result in results] == texts


def test_hanging_call_does_not_block_other_calls(lab, subject):
    register_or_skip(lab, subject, "hang", concurrency=2)

    async def call_during_hang():
        call = await start_hanging_call(lab, subject)
        result = await lab.acall(*subject.build_call("echo", "past"))
        assert not call.done()
        call.cancel()
        return result

    assert subject.extract_text(asyncio.run(call_during_hang()).value) == "past"


def test_crash_returns_error_and_tool_recovers(lab, subject):
    register_or_skip(lab, subject, "crash", breaker_failures=1000)
    assert_echo_succeeds(lab, subject)
    result = lab.call(*subject.build_call("crash"))
    assert result.status in ("error", "unavailable")
    assert result.error
    assert "degraded" in set(lab.health().state)
    subject.restart_server()
    if subject.has_reconnect_delay:
        wait_until(lambda: lab.call(*subject.build_call("echo")).ok)
    assert_echo_succeeds(lab, subject)


@pytest.mark.parametrize("action", ["echo", "hang"])
def test_closing_the_lab_leaves_no_process(lab, subject, action):
    initial_processes = list_descendants()
    register_or_skip(lab, subject, action)

    async def close_during_call():
        call = await start_hanging_call(lab, subject) if action == "hang" else None
        assert call or (await lab.acall(*subject.build_call("echo"))).ok
        started_processes = list_descendants() - initial_processes
        await asyncio.to_thread(lab.close)
        assert wait_for_exit(started_processes | (list_descendants() - initial_processes))

    asyncio.run(close_during_call())
