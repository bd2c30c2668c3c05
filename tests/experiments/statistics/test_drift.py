"""A seeded simulation of the drift check. `pytest -s` prints the rates that docs/models.md gives."""

import random
from statistics import fmean

import pytest

from reachlab.experiments.statistics.drift import DriftCheck, Pair, ReplyScore

RUN_COUNT = 200


def simulate_check(rng, case_count, flip_rate, swapped_share, fixed_share):
    """Return whether cached trials that are 60% correct were kept, and the number of requests."""

    def draw_score(index, gain):
        is_correct = (index < (0.6 + gain) * case_count) != (rng.random() < flip_rate)
        return ReplyScore((is_correct, is_correct), str(is_correct))

    indexes = {rng.randbytes(8): index for index in range(case_count)}
    check, request_count = DriftCheck(), 0
    check.set_pairs(
        [
            Pair(key, draw_score(index, 0), draw_score(index, swapped_share + fixed_share), (0, 1))
            for key, index in indexes.items()
        ]
    )
    while isinstance(step := check.get_next_step(), list):
        assert step
        request_count += len(step)
        for key in step:
            check.new_scores[key].append(draw_score(indexes[key], swapped_share))
    return step == "keep", request_count


def measure_rates(flip_rate, swapped_share, fixed_share):
    rng = random.Random(0)
    runs = [simulate_check(rng, 400, flip_rate, swapped_share, fixed_share) for _ in range(RUN_COUNT)]
    discard_rate, mean_request_count = 1 - fmean(run[0] for run in runs), fmean(run[1] for run in runs)
    print(f"\n{flip_rate=} {swapped_share=} {fixed_share=}: {discard_rate=:.1%} {mean_request_count=:.0f}")
    return discard_rate, mean_request_count


@pytest.mark.parametrize(
    ("flip_rate", "swapped_share", "min_discard_rate"),
    [(0, 0.2, 0.99), (0, 0.05, 0.95), (0.02, 0.2, 0.95), (0.1, 0.2, 0.9)],
)
def test_swap_is_detected(flip_rate, swapped_share, min_discard_rate):
    assert measure_rates(flip_rate, swapped_share, 0)[0] >= min_discard_rate


@pytest.mark.parametrize("fixed_share", [0, 0.1])
@pytest.mark.parametrize(
    ("flip_rate", "max_discard_rate", "max_request_count"), [(0, 0, 20), (0.02, 0.1, 100), (0.1, 0.25, 250)]
)
def test_unchanged_model_keeps_its_cache(flip_rate, max_discard_rate, max_request_count, fixed_share):
    discard_rate, mean_request_count = measure_rates(flip_rate, 0, fixed_share)
    assert discard_rate <= max_discard_rate
    assert mean_request_count <= max_request_count


@pytest.mark.parametrize("distinct_key_count", [1, 10])
def test_check_completes_after_the_discordant_pairs_change(distinct_key_count):
    correct, incorrect = ReplyScore((True, True), "a"), ReplyScore((False, False), "b")
    check = DriftCheck()
    for prefix in (b"first", b"second"):
        keys = {
            name: [name + bytes([index % distinct_key_count]) for index in range(10)]
            for name in (b"first", b"second")
        }
        check.set_pairs(
            [
                Pair(key, incorrect, correct if name == prefix else incorrect, (0, 1))
                for name in keys
                for key in keys[name]
            ]
        )
        while isinstance(step := check.get_next_step(), list) and step:
            for key in step:
                check.new_scores[key].append(incorrect)
        assert step == "keep"
