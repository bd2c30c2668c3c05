"""Load tests run through the gateway, and are excluded from traffic analysis."""

import asyncio
import itertools

import pytest

import reachlab as rl


def register_fetch(lab, version="1", seconds=0.005, should_fail=lambda: False, **settings):
    stats = {"in_flight": 0, "max_in_flight": 0, "keys": []}

    async def fetch(key: int = 0) -> int:
        stats["in_flight"] += 1
        stats["max_in_flight"] = max(stats["max_in_flight"], stats["in_flight"])
        stats["keys"].append(key)
        await asyncio.sleep(seconds)
        stats["in_flight"] -= 1
        if should_fail():
            raise rl.TransientError("Busy.")
        return key

    lab.tool(fetch, version=version, **{"read_only": True, "retries": 0} | settings)
    return stats


def test_slower_version_is_worse_and_calls_are_excluded_from_traffic(lab):
    old_stats, new_stats = register_fetch(lab), register_fetch(lab, "2", 0.1, concurrency=4)
    report = lab.load_test("fetch", [{"key": 1}, {"key": 2}], concurrency=6, calls=60, versions=["1", "2"])
    assert list(report.verdict) == ["base", "worse"]
    second_row = report.iloc[1]
    assert 0 < second_row.p50_ms_low < second_row.p50_ms_difference < second_row.p50_ms_high
    assert (old_stats["max_in_flight"], new_stats["max_in_flight"], second_row.pool_peak) == (6, 4, 4)
    assert sorted(old_stats["keys"]) == sorted(new_stats["keys"]) == [1] * 30 + [2] * 30
    assert "is worse than version 1" in repr(report) and "<img" in report._repr_html_()
    assert lab.latency().empty and lab.advise().empty and lab.diagnose().empty
    assert len(lab.calls()) == lab.latency(load_test=second_row.load_test).calls[0] == 120


def test_errors_make_version_worse_despite_fallback(lab):
    register_fetch(lab, seconds=0)
    register_fetch(lab, "2", 0, itertools.cycle([True, False]).__next__, fallback={"value": 0})
    second_row = lab.load_test("fetch", calls=80, concurrency=2, versions=[1, 2]).iloc[1]
    assert second_row.verdict in ("worse", "mixed")
    assert 0 < second_row.error_rate_low < second_row.error_rate == 0.5


def test_warm_up_round_is_excluded_from_latency(lab):
    delays = itertools.chain([0.5] * 2, itertools.repeat(0))

    @lab.tool(read_only=True)
    async def fetch():
        await asyncio.sleep(next(delays))

    report = lab.load_test("fetch", calls=8, concurrency=2)
    assert report.ok[0] == 8 and report.p99_ms[0] < lab.calls().total_ms[:2].min()


def test_single_round_gives_undecided_verdict(lab):
    register_fetch(lab), register_fetch(lab, "2", 0.05)
    assert lab.load_test("fetch", calls=8, versions=["1", "2"]).verdict[1] == "undecided"


def test_non_read_only_tool_requires_force(lab):
    stats = register_fetch(lab, read_only=False)
    with pytest.raises(rl.InputError, match=r"not read-only.*force=True"):
        lab.load_test("fetch")
    assert not stats["keys"]
    assert lab.load_test("fetch", calls=10, force=True).ok[0] == len(stats["keys"]) == 10


def test_rate_limits_are_enforced(lab):
    register_fetch(lab, rate_limit="10/minute")
    report = lab.load_test("fetch", calls=30)
    assert (report.ok[0], report.limited[0]) == (10, 20)
    assert "is exhausted" in report.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arguments": [{}, {"key": "x"}]}, "would be invalid"),
        ({"versions": ["1", "3"]}, "no version is named '3'"),
        ({"versions": ["1", "2"], "force": True}, "needs approval"),
        ({"concurrency": 0}, "concurrency"),
        ({"calls": 3}, "calls=3 is less than concurrency=8"),
    ],
)
def test_invalid_options_raise_before_any_call(lab, options, message):
    register_fetch(lab, "2", approval=True), register_fetch(lab)
    with pytest.raises(rl.InputError, match=message):
        lab.load_test("fetch", **options)
    assert lab.calls().empty
