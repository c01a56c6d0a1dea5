from fractions import Fraction
from math import comb
from statistics import NormalDist

import numpy as np
import pytest
from scipy.stats import binom

from skcombine.theory import majority_accuracy, members_needed

from .oracles import exact_chance, random_fractions


def exact_majority(p, n):
    return sum(comb(n, m) * p**m * (1 - p) ** (n - m) for m in range(n // 2 + 1, n + 1))


@pytest.mark.parametrize(
    ("p", "expected"),
    [
        (0.6, [0.648, 0.68256, 0.710208, 0.73343232]),
        (0.7, [0.784, 0.83692, 0.873964, 0.90119134]),
        (0.8, [0.896, 0.94208, 0.966656, 0.98041856]),
        (0.9, [0.972, 0.99144, 0.997272, 0.99910908]),
    ],
)
def test_reference_table_in_both_directions(p, expected):
    sizes = [3, 5, 7, 9]
    assert [majority_accuracy(p, n) for n in sizes] == pytest.approx(expected, 1e-12)
    assert [members_needed(p, target) for target in expected] == sizes


def test_a_tie_is_an_error():
    assert majority_accuracy(0.6, 4) == pytest.approx(0.4752)


def test_reference_values_for_unequal_members():
    assert majority_accuracy([0.9, 0.9, 0.6, 0.6, 0.6]) == pytest.approx(0.87696)
    assert majority_accuracy([0.6, 0.6, 0.6, 0.7, 0.7], 5) == pytest.approx(0.75024)


@pytest.mark.parametrize("n_members", range(1, 9))
def test_every_quota_matches_enumeration(n_members):
    unequal = random_fractions(n_members, n_members)
    equal = [Fraction(13, 20)] * n_members
    for quota in range(1, n_members + 1):
        for accuracies in (unequal, equal):
            exact = exact_chance(accuracies, lambda rights, k=quota: sum(rights) >= k)
            found = majority_accuracy(accuracies, quota=quota)
            assert found == pytest.approx(exact, rel=1e-12, abs=0)
        assert majority_accuracy(0.65, n_members, quota=quota) == found


def test_members_that_are_always_or_never_right():
    assert [majority_accuracy(p, 5) for p in (0, 1)] == [0, 1]
    by_quota = [majority_accuracy([1, 0, 1, 0.5], quota=k) for k in (1, 2, 3, 4)]
    assert by_quota == [1, 1, 0.5, 0]


def test_condorcet():
    falling, level, rising = (
        [majority_accuracy(p, n) for n in range(1, 200, 2)] for p in (0.4, 0.5, 0.6)
    )
    assert (np.diff(falling) < 0).all()
    assert level == pytest.approx([0.5] * 100)
    assert (np.diff(rising) > 0).all()
    assert [majority_accuracy(p, 10**30 + 1) for p in (0.4, 0.6)] == [0, 1]


def test_a_million_equal_members_follow_the_normal_limit():
    n = 10**6 + 1
    expected = NormalDist().cdf(0.001 * (n / (0.501 * 0.499)) ** 0.5)
    assert majority_accuracy(0.501, n) == pytest.approx(expected, abs=1e-6)
    assert majority_accuracy(np.full(n, 0.501)) == majority_accuracy(0.501, n)


@pytest.mark.parametrize("quota", [1, 5001, 5100, 6000, 10_000])
def test_ten_thousand_unequal_members_keep_even_tiny_tails(quota):
    weak_right = np.arange(5001)
    rest_suffice = binom.sf(quota - 1 - weak_right, 5000, 0.7)
    expected = np.sum(binom.pmf(weak_right, 5000, 0.3) * rest_suffice)
    found = majority_accuracy([0.3, 0.7] * 5000, quota=quota)
    assert found == pytest.approx(expected, rel=1e-9, abs=0)
    assert found <= 1


def test_small_numpy_integers_do_not_overflow():
    assert majority_accuracy(0.6, np.uint8(255)) == majority_accuracy(0.6, 255)


@pytest.mark.parametrize("p", ["0.6", "0.75", "0.9"])
@pytest.mark.parametrize("target", ["0.61", "0.8", "0.95", "0.999"])
def test_members_needed_is_the_first_count_to_reach_the_target(p, target):
    p, target = Fraction(p), Fraction(target)
    needed = members_needed(p, target)
    assert exact_majority(p, needed) >= target
    assert all(exact_majority(p, n) < target for n in range(max(1, needed - 4), needed))


@pytest.mark.parametrize(("p", "target"), [(0.7, 0.7), (0.4, 0.3), (1, 1), (0, 0)])
def test_one_member_is_enough_when_it_meets_the_target(p, target):
    assert members_needed(p, target) == 1


@pytest.mark.parametrize("edge", [1e-3, 1e-4, 4e-5, 3e-5, 1e-5])
def test_members_needed_inverts_majority_accuracy_for_huge_counts(edge):
    p = 0.5 + edge
    needed = members_needed(p, 0.99)
    if needed > 10**9:  # an older binomial is too coarse to check such counts against
        pytest.importorskip("scipy", minversion="1.17")
    assert majority_accuracy(p, needed - 2) < 0.99 <= majority_accuracy(p, needed)


@pytest.mark.parametrize("edge", [2**-30, 2**-40, 2**-53])
@pytest.mark.parametrize("target", [0.5001, 0.99])
def test_members_needed_barely_above_one_half(edge, target):
    needed = members_needed(0.5 + edge, target)
    assert needed % 2 == 1
    assert needed == pytest.approx((NormalDist().inv_cdf(target) / (2 * edge)) ** 2)


@pytest.mark.parametrize(
    ("p", "target", "way_out"),
    [(0.5, 0.51, "above 0.5"), (0.3, 0.4, "above 0.5"), (0.99, 1.0, "below 1")],
)
def test_unreachable_targets(p, target, way_out):
    with pytest.raises(ValueError, match=f"target={target} .* accuracy={p}.*{way_out}"):
        members_needed(p, target)
