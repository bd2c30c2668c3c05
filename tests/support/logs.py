"""Insert synthetic calls directly into a lab's log, for traffic that would take hours to generate."""

import time

import numpy as np

WEEK_SECONDS = 7 * 86400
_DEFAULT_COLUMNS = {
    "tool": "lookup",
    "status": "ok",
    "attempts": 1,
    "gateway_ms": 0.05,
    "pool_busy": 0,
    "pool_size": 8,
    "agent": "owner",
    "version": "1",
    "hash": "h1",
}


def insert_calls(lab, at, **columns):
    """Insert one call for each timestamp in `at`. Each of `columns` is a scalar or one value per call."""
    columns = {"at": at, **_DEFAULT_COLUMNS, **columns}
    column_values = [
        np.broadcast_to(np.asarray(value, object), len(at)).tolist() for value in columns.values()
    ]
    sql = f"INSERT INTO calls ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
    with lab._db.open_reader() as connection:
        connection.execute("BEGIN")
        connection.executemany(sql, zip(*column_values, strict=True))
        connection.execute("COMMIT")


def generate_timestamps(rng, call_count, seconds):
    """Return `call_count` sorted timestamps that span `seconds` and end now, 30% of them in bursts."""
    timestamps = rng.uniform(0, seconds, call_count)
    burst_times = rng.uniform(0, seconds, 1 + call_count // 100)
    is_in_burst = rng.random(call_count) < 0.3
    timestamps[is_in_burst] = rng.choice(burst_times, is_in_burst.sum()) + rng.exponential(
        min(1, seconds / 50), is_in_burst.sum()
    )
    return np.sort(timestamps) - timestamps.max() + time.time()


def generate_healthy_calls(rng, call_count, seconds=WEEK_SECONDS):
    """Return the columns of one healthy tool's calls, with randomly drawn noise parameters."""
    timestamps = generate_timestamps(rng, call_count, seconds)
    sigma, drift = rng.uniform(0.1, 1.2), 1 + 0.2 * np.sin(np.linspace(0, 14 * np.pi, call_count))
    durations = rng.choice([1, 20, 200, 2000]) * rng.lognormal(0, sigma, call_count) * drift
    durations[rng.random(call_count) < rng.choice([0, 0, 0.3, 0.6])] /= 30  # Cache hits.
    durations[rng.random(call_count) < 0.01] *= 20
    outcome_rates = rng.uniform(0, [0.04, 0.04, 0.005, 0.01, 0.05])
    outcome_index = rng.choice(6, call_count, p=[1 - outcome_rates.sum(), *outcome_rates])
    is_new_version = np.arange(call_count) >= call_count * rng.uniform(0.2, 1.5)
    return {
        "at": timestamps,
        "status": np.array(["ok", "error", "invalid", "timeout", "denied", "ok"], object)[outcome_index],
        "cause": np.array([None, "tool", "schema:enum", "timeout", "grant", None])[outcome_index],
        "error": np.array([None, "Not found.", "unit: not allowed.", "No answer.", "Not granted.", None])[
            outcome_index
        ],
        "field": np.where(outcome_index == 2, "unit", None),
        "attempts": np.array([1, 1, 0, 1, 0, 2])[outcome_index],
        "execution_ms": np.where(
            outcome_index == 3, 30_000, durations * np.array([1, 1, 0, 1, 0, 2.5])[outcome_index]
        ),
        "agent": rng.choice(["ann", "bo", "cy"], call_count, p=[0.8, 0.15, 0.05]),
        "variant": rng.choice(["base", "short"], call_count),
        "version": np.where(is_new_version, "2", "1"),
        "hash": np.where(is_new_version, "h2", "h1"),
    }
