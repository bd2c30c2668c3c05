import pytest
from scipy.special import stdtrit

from reachlab.analysis.load_test.t_distribution import compute_t_critical_value


@pytest.mark.parametrize("alpha", [0.5, 0.05, 0.05 / 3, 1e-5])
def test_critical_value_matches_scipy(alpha):
    for degrees_of_freedom in [*range(1, 40), 100, 1001]:
        expected = stdtrit(degrees_of_freedom, 1 - alpha / 2)
        assert compute_t_critical_value(degrees_of_freedom, alpha) == pytest.approx(expected, rel=1e-8)
