"""Critical values of Student's t distribution, without the import time and size of scipy."""

from math import cos, pi, sin, sqrt, tan

_BISECTION_STEPS = 60


def compute_t_critical_value(degrees_of_freedom: int, alpha: float) -> float:
    """Return the `t` for which P(|T| > t) is `alpha`.

    >>> round(compute_t_critical_value(9, 0.05), 3)
    2.262
    """
    # Bisect on the angle atan(t / sqrt(degrees_of_freedom)), which unlike t has a bounded range.
    low, high = 0.0, pi / 2
    for _ in range(_BISECTION_STEPS):
        angle = (low + high) / 2
        if _compute_coverage(degrees_of_freedom, angle) < 1 - alpha:
            low = angle
        else:
            high = angle
    return sqrt(degrees_of_freedom) * tan(high)


def _compute_coverage(degrees_of_freedom: int, angle: float) -> float:
    """Return P(|T| <= t) for the angle of t. For integer degrees of freedom it is a finite cosine series."""
    is_odd, cosine = degrees_of_freedom % 2, cos(angle)
    series, term = 0.0, cosine if is_odd else 1.0
    for power in range(is_odd, degrees_of_freedom - 1, 2):
        series += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    return (angle + sin(angle) * series) * 2 / pi if is_odd else sin(angle) * series
