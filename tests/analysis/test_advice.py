"""Advice requires enough data, and recommends no timeout that would mask another problem."""

import numpy as np
import pytest

from tests.support import logs


def advise_on_durations(lab, durations, timestamps=None, **columns):
    logs.insert_calls(
        lab,
        np.full(len(durations), 2.0) if timestamps is None else timestamps,
        execution_ms=durations,
        **columns,
    )
    return lab.advise().set_index("topic")


def test_too_few_calls_give_note_instead_of_advice(lab):
    assert advise_on_durations(lab, np.full(59, 200.0)).empty
    assert "needs 60 calls" in repr(lab.advise())


def test_timeout_is_p95_plus_scaled_jitter_of_latest_version(lab):
    logs.insert_calls(lab, np.full(500, 1.0), execution_ms=9000, hash="old")
    durations = np.random.default_rng(0).lognormal(5, 0.4, 500)
    p50, p95, p99 = np.percentile(durations, [50, 95, 99])
    assert advise_on_durations(lab, durations).value["timeout"] == pytest.approx(
        (p95 + 1.5 * (p99 - p50)) / 1000, abs=0.001
    )


def test_long_tail_suppresses_timeout_advice(lab):
    durations = np.array([100.0] * 190 + [3000.0] * 10)
    assert list(
        advise_on_durations(lab, durations, status=np.where(durations > 100, "timeout", "ok")).index
    ) == ["long tail"]


def test_timeout_that_cancels_typical_calls_is_increased(lab):
    durations = np.random.default_rng(0).normal(1000, 50, 200).clip(max=1000)
    assert (
        advise_on_durations(lab, durations, status=np.where(durations == 1000, "timeout", "ok")).value[
            "timeout"
        ]
        >= 1.5
    )


def test_full_pool_suppresses_timeout_advice(lab):
    assert list(advise_on_durations(lab, np.full(100, 50.0), queue_ms=400, pool_busy=70).index) == [
        "full pool"
    ]


def test_rate_limit_scales_normal_peak_and_ignores_outlier(lab):
    timestamps = np.repeat(np.arange(30) * 60.0, [10] * 20 + [20] * 9 + [900])
    row = advise_on_durations(lab, np.ones(len(timestamps)), timestamps).loc["rate limit"]
    assert (row.value, row.advice) == (30, 'rate_limit="30/minute"')
    assert "busiest had 900" in row.evidence
