import numpy as np
import pytest

from skcombine.theory import (
    ExtremePattern,
    MajorityBounds,
    majority_bounds,
    pattern_of_failure,
    pattern_of_success,
)

from .oracles import programmed_bounds, random_fractions


@pytest.mark.parametrize(
    ("accuracies", "expected"),
    [
        ([0.6] * 3, (2 / 5, 9 / 10)),
        ([0.6] * 5, (1 / 3, 1)),
        ([0.6] * 4, (1 / 5, 4 / 5)),
        ([0.2, 0.3, 0.9], (1 / 5, 1 / 2)),
        ([0.1, 0.9, 0.9], (4 / 5, 19 / 20)),
    ],
)
def test_reference_bounds(accuracies, expected):
    bounds = majority_bounds(accuracies)
    assert isinstance(bounds, MajorityBounds)
    assert (bounds.lower, bounds.upper) == pytest.approx(expected)


@pytest.mark.parametrize("n_members", range(1, 8))
@pytest.mark.parametrize(("low", "high"), [(0, 20), (0, 6), (14, 20)])
def test_bounds_match_a_linear_program_at_every_quota(n_members, low, high):
    accuracies = random_fractions(n_members, n_members, low, high)
    for quota in range(1, n_members + 1):
        expected = programmed_bounds(accuracies, quota)
        assert majority_bounds(accuracies, quota=quota) == pytest.approx(expected)


def test_bounds_that_meet_do_not_cross():
    for p in np.linspace(0, 1, 101):
        lower, upper = majority_bounds([0, p, 1])
        assert lower <= upper
        assert (lower, upper) == pytest.approx((p, p))


def test_bounds_of_a_million_members():
    n = 10**6 + 1
    expected = ((0.6 * n - n // 2) / (n // 2 + 1), 1)
    assert majority_bounds(np.full(n, 0.6)) == pytest.approx(expected)


def test_bounds_leave_the_accuracies_in_their_order():
    accuracies = np.array([0.9, 0.2, 0.3])
    majority_bounds(accuracies)
    assert accuracies.tolist() == [0.9, 0.2, 0.3]


@pytest.mark.parametrize("n_members", [1, 3, 5, 7])
@pytest.mark.parametrize("p", [0, 0.1, 1 / 3, 0.4, 0.5, 0.6, 2 / 3, 0.9, 1])
def test_extreme_patterns_are_distributions_that_attain_the_bounds(p, n_members):
    n_right = np.arange(n_members + 1)
    patterns = pattern_of_failure(p, n_members), pattern_of_success(p, n_members)
    bounds = programmed_bounds([p] * n_members, n_members // 2 + 1)
    for (accuracy, distribution), bound in zip(patterns, bounds, strict=True):
        assert accuracy == pytest.approx(bound)
        assert distribution.min() >= 0
        assert distribution.sum() == pytest.approx(1)
        assert distribution @ n_right == pytest.approx(p * n_members)
        assert distribution[2 * n_right > n_members].sum() == pytest.approx(accuracy)


@pytest.mark.parametrize(
    ("arrange", "p", "possible"),
    [
        (pattern_of_success, 0.5, [0, 3]),
        (pattern_of_success, 0.7, [3, 5]),
        (pattern_of_failure, 0.5, [2, 5]),
        (pattern_of_failure, 0.3, [0, 2]),
    ],
)
def test_extreme_patterns_have_two_outcomes(arrange, p, possible):
    pattern = arrange(p, 5)
    assert isinstance(pattern, ExtremePattern)
    assert np.flatnonzero(pattern.distribution).tolist() == possible


@pytest.mark.parametrize("arrange", [pattern_of_success, pattern_of_failure])
def test_extreme_patterns_need_an_odd_count(arrange):
    with pytest.raises(ValueError, match=r"must be odd.*got 4.*majority_bounds"):
        arrange(0.6, 4)
