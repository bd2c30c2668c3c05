"""The confidence interval of a proportion, such as an accuracy."""

from math import sqrt
from statistics import NormalDist


def compute_wilson_interval(mean: float, sample_size: float, alpha: float = 0.05) -> tuple[float, float]:
    """Return the Wilson score interval for the proportion `mean` of `sample_size` independent observations.

    >>> [round(bound, 3) for bound in compute_wilson_interval(0.8, 10)]
    [0.49, 0.943]
    """
    z = NormalDist().inv_cdf(1 - alpha / 2)
    center = (sample_size * mean + z * z / 2) / (sample_size + z * z)
    half_width = z * sqrt(sample_size * mean * (1 - mean) + z * z / 4) / (sample_size + z * z)
    return max(0.0, min(mean, center - half_width)), min(1.0, max(mean, center + half_width))


def compute_effective_sample_size(count: int, mean: float, sum_of_squares: float) -> float:
    """Return the number of independent Bernoulli observations whose mean would have the same variance."""
    return count * (count * mean * (1 - mean) + 0.5) / (sum_of_squares + 0.5)
